"""A backbone's size and regularisation, and a decoder's choices, as plain data."""

from dataclasses import dataclass

# How a decoder's memory enters. Its summary always sets the first state; with "step" it joins every input too.
CONDITIONS = ("init", "step", "attend")
MAX_DECODER_LAYERS = 12  # each is a network of its own in the model file


@dataclass(frozen=True)
class Shape:
    hidden: int
    layers: int
    dropout: float = 0.0  # on each layer's output
    weight_drop: float = 0.0  # on the recurrent matrices, if the cell has any
