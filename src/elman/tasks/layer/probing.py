"""A bare or imported network, for the memory probes. It has no loss, so they watch its output."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.data.options import ReadOptions
from elman.data.ragged import Ragged
from elman.errors import ElmanError
from elman.runtime.inputs import as_inputs, check_tokens
from elman.runtime.model_file import Bundle
from elman.tasks.layer.model import as_sequences, is_batch, is_table, read_sequence, row_width
from elman.tasks.subject import Subject, Tokens

_LOOKAHEAD = 64


class Layer(Subject):
    def __init__(self, bundle: Bundle, data: Any, options: ReadOptions) -> None:
        """`data` is [T, D], [B, T, D], a table of numbers, or several tables that are a sequence each."""
        network = bundle.network
        listed = data if isinstance(data, list | tuple) else [data]
        names = [f"column {at + 1}" for at in range(row_width(network))]
        if listed and all(map(is_table, listed)):
            tables = [read_sequence(network, table, options) for table in listed]
            sequences, names = [rows for rows, _ in tables], tables[0][1] or names
        else:
            array = as_sequences(data)
            sequences = list(array) if is_batch(network, array) else [array]
        values = np.concatenate([as_inputs(network, one, ("T",)) for one in sequences])
        if not np.isfinite(values).all():
            raise ElmanError(
                "Expected finite numbers, but the data holds NaN or infinity. Fill its gaps first."
            )
        check_tokens(network, values)
        super().__init__(network, Ragged(values, np.array([len(one) for one in sequences])))
        self.lookahead = _LOOKAHEAD * (not network.causal)
        self.unit, self.outputs_logits = "step", network.log_softmax
        if network.embedding is None:
            self.columns = {name: [at] for at, name in enumerate(names)}
        else:
            tokens = bundle.vocabulary or list(map(str, range(len(network.embedding))))
            self.tokens = Tokens(tokens, network.embedding, str.split, " ")
