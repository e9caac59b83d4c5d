"""Records to arrays and back. Training and streaming share this code."""
