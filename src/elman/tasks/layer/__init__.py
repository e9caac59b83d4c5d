"""What a bare or imported stack can do. Nothing trains it, so it has no line in `TASKS`."""

from __future__ import annotations

from typing import Any

from elman.data.rows import RowReader
from elman.data.table_writer import to_csv
from elman.errors import ElmanError
from elman.runtime import Runtime
from elman.runtime.inputs import as_inputs
from elman.runtime.model_file import Bundle
from elman.runtime.stack import Array
from elman.runtime.stream import Stream, Streams
from elman.runtime.watching import RowWatcher
from elman.tasks.layer.sequences import as_sequences, columns, is_batch, is_table, read_sequence


def evaluate(bundle: Bundle, data: Any, encoding: str) -> dict[str, Any]:
    raise ElmanError(
        f"Only a model from `elman train` can be scored, and this is a {bundle.task}. Use predict."
    )


def predict(
    bundle: Bundle,
    runtime: Runtime,
    data: Any,
    encoding: str,
    *,
    lengths: Any = None,
    decimal: str | None = None,
) -> Array:
    """The outputs [T, O] of one sequence, or [B, T, O] of a batch."""
    stack = bundle.stack
    if is_table(data):
        data, _ = read_sequence(stack, data, encoding, decimal)
    xs = as_sequences(data)
    if lengths is not None or is_batch(stack, xs):
        return runtime.run(xs, lengths)
    return runtime.run(as_inputs(stack, xs, ("T",), "A batch has one more axis, in front.")[None])[0]


def predict_text(
    bundle: Bundle, runtime: Runtime, data: Any, encoding: str, *, decimal: str | None = None
) -> str:
    outputs = predict(bundle, runtime, data, encoding, decimal=decimal)
    return to_csv([f"output_{at + 1}" for at in range(outputs.shape[1])], outputs)


def stream(bundle: Bundle, runtime: Runtime) -> Stream:
    return runtime.stream()


def streams(bundle: Bundle, runtime: Runtime, count: int) -> Streams:
    return runtime.streams(count)


def watcher(
    bundle: Bundle,
    runtime: Runtime,
    *,
    predicts_next: bool = False,
    inputs: str | None = None,
    decimal: str | None = None,
) -> RowWatcher:
    stack = bundle.stack
    names = [name.strip() for name in inputs.split(",")] if inputs else []
    reader = RowReader(columns(stack), names, decimal)
    return RowWatcher(runtime.stream(), stack, reader, predicts_next)
