"""Where torch.nn's RNN, LSTM and GRU keep the weights of the cells that compute the same."""

from __future__ import annotations

from collections.abc import Container

# The cells' names for the gates, in the order in which torch stacks their rows.
RNN_GATES, LSTM_GATES, GRU_GATES = ("h",), ("i", "f", "g", "o"), ("r", "z", "n")
STACKED = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
PROJECTION, CELL_PROJECTION = "weight_hr", "p_weight0"


def gate_weights(gate: str, weights: Container[str]) -> tuple[str, str, str, str]:
    """Among a cell's weights, those that a gate's rows of each `STACKED` parameter belong to."""
    if f"{gate}x_bias" in weights:  # its two halves stay apart, as in the GRU's candidate, each with a bias
        return f"{gate}x_weight0", f"{gate}h_weight0", f"{gate}x_bias", f"{gate}h_bias"
    return f"{gate}_weight0", f"{gate}_weight1", f"{gate}_bias", f"{gate}_bias"
