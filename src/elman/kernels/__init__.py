"""Compiles a graph into native code for its whole time loop."""
