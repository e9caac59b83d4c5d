"""Probes, trips, sizes and comparisons. Each returns plain data, which `report` draws."""
