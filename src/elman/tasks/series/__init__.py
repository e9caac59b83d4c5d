"""What the tasks on tables of series share: reading, holding out, scoring and streaming."""
