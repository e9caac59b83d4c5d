"""What translate and caption share: training a decoder, running it, and scoring whole sequences."""
