"""Write a recurrent step once. Train it fast, stream it anywhere, measure what it remembers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from elman.optional import naming_missing_packages

__version__ = "0.1.0"  # both distributions take theirs from here

if TYPE_CHECKING:
    from elman import cells as cells
    from elman import errors as errors
    from elman import nn as nn
    from elman import ops as ops
    from elman import sklearn as sklearn
    from elman import testing as testing
    from elman.analysis.comparison import compare as compare
    from elman.analysis.size import size as size
    from elman.analysis.trip import trip as trip
    from elman.compiler.trace import Cell as Cell
    from elman.compiler.trace import cell as cell
    from elman.errors import ElmanError as ElmanError
    from elman.nn.paths import backend as backend
    from elman.nn.swap import accelerate as accelerate
    from elman.nn.swap import decelerate as decelerate
    from elman.tasks import import_onnx as import_onnx
    from elman.tasks import load as load
    from elman.tasks import probe as probe
    from elman.tasks import save as save
    from elman.tasks.caption.model import CaptionModel as CaptionModel
    from elman.tasks.classify.model import ClassifyModel as ClassifyModel
    from elman.tasks.forecast.model import ForecastModel as ForecastModel
    from elman.tasks.layer.model import LayerModel as LayerModel
    from elman.tasks.model import Model as Model
    from elman.tasks.regress.model import RegressModel as RegressModel
    from elman.tasks.tag.model import TagModel as TagModel
    from elman.tasks.text.model import TextModel as TextModel
    from elman.tasks.train import train as train
    from elman.tasks.translate.model import TranslateModel as TranslateModel

# Names resolve on first use, so that `elman --help` imports nothing heavy and streaming imports no torch.
_HOMES = {
    "Cell": "elman.compiler.trace",
    "ElmanError": "elman.errors",
    "Model": "elman.tasks.model",
    "TextModel": "elman.tasks.text.model",
    "ClassifyModel": "elman.tasks.classify.model",
    "TagModel": "elman.tasks.tag.model",
    "RegressModel": "elman.tasks.regress.model",
    "ForecastModel": "elman.tasks.forecast.model",
    "TranslateModel": "elman.tasks.translate.model",
    "CaptionModel": "elman.tasks.caption.model",
    "LayerModel": "elman.tasks.layer.model",
    "accelerate": "elman.nn.swap",
    "backend": "elman.nn.paths",
    "cell": "elman.compiler.trace",
    "compare": "elman.analysis.comparison",
    "decelerate": "elman.nn.swap",
    "import_onnx": "elman.tasks",
    "load": "elman.tasks",
    "probe": "elman.tasks",
    "save": "elman.tasks",
    "size": "elman.analysis.size",
    "train": "elman.tasks.train",
    "trip": "elman.analysis.trip",
}
_MODULES = ("cells", "errors", "nn", "ops", "sklearn", "testing")
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    with naming_missing_packages():
        if name in _MODULES:
            return import_module(f"elman.{name}")
        if name in _HOMES:
            return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'elman' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
