"""What a bare or imported network can do. Nothing trains it, so it has no line in `TASKS`."""
