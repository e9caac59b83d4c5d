"""A backbone's size and regularisation, as plain data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    hidden: int
    layers: int
    dropout: float = 0.0  # on each layer's output
    weight_drop: float = 0.0  # on the recurrent matrices, if the cell has any
