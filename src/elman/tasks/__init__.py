"""The tasks, and the functions that make a `Model` of a file. Importing a task imports no torch.

A task is a package with its options, its training job and a `Model` subclass, and one line in `TASKS`. The first
two paragraphs of the package's docstring show in `elman train TASK --help`.
"""

from __future__ import annotations

import logging
from importlib import import_module
from pathlib import Path
from typing import Any

from elman.errors import ElmanError
from elman.runtime.model_file import Bundle, read
from elman.tasks.model import Model, PathLike

TASKS = {
    "text": "TextModel",
    "regress": "RegressModel",
    "forecast": "ForecastModel",
    "classify": "ClassifyModel",
    "tag": "TagModel",
    "translate": "TranslateModel",
    "caption": "CaptionModel",
}
_log = logging.getLogger("elman")


def find_task(name: str) -> type[Model]:
    """The `Model` subclass of the task that `elman train` knows by this name."""
    if not isinstance(name, str) or name not in TASKS:
        raise ElmanError(f"The task comes first, and must be one of: {', '.join(TASKS)}. It is {name!r:.60}.")
    return getattr(import_module(f"elman.tasks.{name}.model"), TASKS[name])


def as_model(bundle: Bundle, path: Path | None = None) -> Model:
    """The bundle as a model of its task. One that no task trained is a bare network."""
    if bundle.task == "regress" and "pieces" in bundle.settings:
        from elman.tasks.classify.model import TextRegressModel

        return TextRegressModel(bundle, path)
    if bundle.task in TASKS:
        return find_task(bundle.task)(bundle, path)
    from elman.tasks.layer.model import LayerModel

    return LayerModel(bundle, path)


def load(path: PathLike) -> Model:
    """Read a `.elman` file. This imports no torch, and runs nothing from the file.

        model = elman.load("load.elman")
        assert isinstance(model, elman.ForecastModel)  # now an editor knows its options

    Args:
        path: The model file.
    """
    return as_model(read(path), Path(path))


def import_onnx(path: PathLike, node: str | None = None) -> Model:
    """Make a model from an ONNX file.

        stream = elman.import_onnx("net.onnx").stream()

    Args:
        path: An ONNX file that holds a network over one sequence.
        node: The name of one RNN, GRU or LSTM node, to import it alone.
    """
    from elman.interop.onnx.importer import from_onnx

    imported = from_onnx(path, node)
    for line in imported.notices:
        _log.warning(line)
    return as_model(imported.bundle)


def save(layer: Any, path: PathLike, example: Any = None) -> None:
    """Save a torch network, to be loaded, streamed and exported without torch or its source.

        elman.save(net, "net.elman", example=x)
        elman.save(net.rnn, "layer.elman")

    It is traced in evaluation mode, and checked against the module before anything is written.

    Args:
        layer: A module, a list of modules to apply in order, or a `Model`.
        path: The model file to write.
        example: An input: numbers [B, T, D] or tokens [B, T]. A layer, or a list that starts with one, needs none.
    """
    if not isinstance(layer, Model):
        from elman.models.saving import checked_network

        layer = as_model(Bundle("layer", checked_network(layer, example)))
    layer.save(path)


def probe(model: Model | PathLike, data: Any, **options: Any) -> dict[str, Any]:
    """Measure what a model's state remembers of some data.

        elman.probe("plays.elman", "held-out.txt")["effective_context"]

    Args:
        model: A model, or its file.
        data: As for `Model.probe`.
        options: Those of `Model.probe`.
    """
    return (model if isinstance(model, Model) else load(model)).probe(data, **options)
