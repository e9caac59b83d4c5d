"""Cheap models that every result stands beside."""
