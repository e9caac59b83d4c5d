"""Cells that can be scanned, as a user might write them."""

import elman
from elman.ops import layer_norm, linear, named, sigmoid, tanh, vector, where


@elman.cell
def qrnn(x, h, c):
    """The output is not linear in the state, but nothing reads it back."""
    f = named("f", sigmoid(linear("f", x)))
    c = f * c + (1 - f) * tanh(linear("z", x))
    return sigmoid(linear("o", x)) * tanh(c), c


@elman.cell
def cascade(x, h, c):
    """One state sets the other's slope, which has either sign."""
    return tanh(c + vector("u", (-1.0, 1.0))) * h - linear("b", x), (c - linear("c", x)) / 2


@elman.cell
def switched(x, h):
    """Slopes of exactly 0, 1 and -1, and a state that appears twice."""
    a = linear("a", x)
    return where(a > 0.3, 0, where(a < -0.3, -h, 2 * h - h)) * 1 + (a < 0.1) * 0.5 * tanh(linear("b", x))


@elman.cell
def normalised(x, h):
    """Its reductions are over the input alone."""
    z = sigmoid(layer_norm("z", linear("z", x, bias=False), eps=0.1))
    return h + z * (linear("n", x) - h)


LINEAR = {
    cell.name: cell
    for cell in (
        elman.cells.mingru,
        elman.cells.minlstm,
        elman.cells.diagonal,
        qrnn,
        cascade,
        switched,
        normalised,
    )
}
