"""What a bare or imported stack can do. Nothing trains it, so it has no line in `TASKS`."""
