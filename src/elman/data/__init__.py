"""Files to records to arrays, and back. Training, prediction and streaming share this code."""
