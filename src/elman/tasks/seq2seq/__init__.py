"""What translate and caption share: training a decoder, running it, and judging whole sequences."""
