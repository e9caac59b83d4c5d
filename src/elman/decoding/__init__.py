"""Ways to turn a step function's scores into a sequence."""
