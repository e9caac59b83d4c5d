"""Write a recurrent step once. Train it fast, stream it anywhere, measure what it remembers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from elman import cells as cells
    from elman import errors as errors
    from elman import nn as nn
    from elman import ops as ops
    from elman import testing as testing
    from elman.analysis.comparison import compare as compare
    from elman.analysis.experiments import size as size
    from elman.analysis.experiments import trip as trip
    from elman.compiler.trace import Cell as Cell
    from elman.compiler.trace import cell as cell
    from elman.errors import ElmanError as ElmanError
    from elman.nn import accelerate as accelerate
    from elman.nn import backend as backend
    from elman.tasks.model import Model as Model
    from elman.tasks.model import import_onnx as import_onnx
    from elman.tasks.model import load as load
    from elman.tasks.model import probe as probe
    from elman.tasks.model import save as save
    from elman.tasks.model import train as train

# Names resolve on first use, so that `elman --help` imports nothing heavy and streaming imports no torch.
_HOMES = {
    "Cell": "elman.compiler.trace",
    "ElmanError": "elman.errors",
    "Model": "elman.tasks.model",
    "accelerate": "elman.nn",
    "backend": "elman.nn",
    "cell": "elman.compiler.trace",
    "compare": "elman.analysis.comparison",
    "import_onnx": "elman.tasks.model",
    "load": "elman.tasks.model",
    "probe": "elman.tasks.model",
    "save": "elman.tasks.model",
    "size": "elman.analysis.experiments",
    "train": "elman.tasks.model",
    "trip": "elman.analysis.experiments",
}
_MODULES = ("cells", "errors", "nn", "ops", "testing")
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"elman.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name == "__version__":
        return import_module("importlib.metadata").version("elman")
    raise AttributeError(f"module 'elman' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
