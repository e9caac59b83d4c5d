"""Writes a plan as Triton source. Nothing here imports Triton or torch."""
