"""Recurrent layers for PyTorch.

    layer = elman.nn.Recurrent(elman.cells.lstm, input_size=16, hidden_size=64)
    y, state = layer(torch.randn(8, 100, 16))

`Scan` runs a step that is written in plain PyTorch. `RNN`, `LSTM`, `GRU` and their Cells are subclasses of torch.nn's.
"""

from elman.nn.recurrent import Recurrent
from elman.nn.scan import Scan
from elman.nn.torch_cells import GRUCell, LSTMCell, RNNCell
from elman.nn.torch_layers import GRU, LSTM, RNN

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell", "Recurrent", "Scan"]
