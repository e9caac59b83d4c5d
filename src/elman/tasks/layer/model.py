"""A network that was saved or imported."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn, Unpack

import numpy as np

from elman.data.options import ReadKeywords, ReadOptions
from elman.data.sources import is_file
from elman.data.tables import RowReader, read_rows, to_csv
from elman.errors import ElmanError
from elman.runtime.inputs import as_array, as_inputs
from elman.runtime.network import TIME, Array, Network
from elman.runtime.stream import Stream
from elman.runtime.watching import RowWatcher
from elman.tasks.model import Model, reads_data

if TYPE_CHECKING:
    from elman.tasks.subject import Subject


class LayerModel(Model):
    """A bare network, from `elman.save` or `elman.import_onnx`. It takes and gives numbers.

    elman.save(net.rnn, "layer.elman")
    y = elman.load("layer.elman").predict(x)
    """

    @reads_data
    def predict(self, data: Any, *, lengths: Any = None, **reading: Unpack[ReadKeywords]) -> Array:
        """Return what the module gave, such as [B, T, O] for a batch. For one sequence, the batch axis is left out.

            y = model.predict(x, lengths=[5, 3])

        Args:
            data: A table of numbers, an array [T, D], or a batch [B, T, D].
            lengths: The number of real steps in each row of a batch.
            reading: How to read the data, such as `encoding`.
        """
        options = self._read_options(reading)
        network = self.bundle.network
        if is_table(data):
            data, _ = read_sequence(network, data, options)
        xs = as_sequences(data)
        if lengths is not None or is_batch(network, xs):
            return self.runtime.predict(xs, lengths)
        return self.runtime.predict(
            as_inputs(network, xs, ("T",), "A batch has one more axis, in front.")[None]
        )[0]

    @reads_data
    def evaluate(self, data: Any, *, train: Any = None, **reading: Unpack[ReadKeywords]) -> NoReturn:
        """Refuse: a bare network has no task to be scored on."""
        raise ElmanError(
            f"Only a model from `elman train` can be scored, and this is a {self.task}. Use predict."
        )

    def stream(self) -> Stream:
        return self.runtime.stream()

    def streams(self, count: int) -> Stream:
        return self.runtime.streams(count)

    def format_predictions(self, data: Any, **options: Any) -> str:
        outputs, network = self.predict(data, **options), self.bundle.network
        time = (network.output_shape or (TIME,)).index(TIME) if not network.pooled else 0
        outputs = np.moveaxis(np.atleast_1d(outputs), time, 0).reshape(-1, network.output_size)
        return to_csv([f"output_{at + 1}" for at in range(outputs.shape[1])], outputs)

    def watcher(
        self, *, predicts_next: bool | None = None, inputs: str | None = None, **reading: Unpack[ReadKeywords]
    ) -> RowWatcher:
        options = self._read_options(reading)
        network = self.bundle.network
        names = [name.strip() for name in inputs.split(",")] if inputs else []
        reader = RowReader(row_width(network), names, options)
        return RowWatcher(self.runtime.stream(), network, reader, bool(predicts_next))

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.layer.probing import Layer

        return Layer(self.bundle, data, self._read_options(reading))

    def _option_names(self) -> set[str]:
        return {"encoding", "decimal", "missing", "sheet"}


def row_width(network: Network) -> int:
    """The columns of a table that the network reads."""
    return network.input_size if network.embedding is None else 1


def is_table(data: Any) -> bool:
    """Whether it is a file, or a DataFrame that is not just an array: one with a column of times, for instance."""
    return is_file(data) or (hasattr(data, "columns") and np.asarray(data).dtype == object)


def read_sequence(network: Network, table: Any, options: ReadOptions) -> tuple[np.ndarray, list[str]]:
    """Rows [T, D] or token numbers [T], and the names in the table's header, if it has one."""
    values, names = read_rows(table, row_width(network), options)
    if network.embedding is not None and (values == values.round()).all():
        return values[:, 0].clip(-1, 1 << 62).astype(np.int64), names
    return values, names


def as_sequences(data: Any) -> np.ndarray:
    return as_array(data, "numbers, in sequences of one length", "biuf")


def is_batch(network: Network, xs: np.ndarray) -> bool:
    return xs.ndim >= (3 if network.embedding is None else 2)
