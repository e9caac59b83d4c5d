"""The text task: predict each character, word or subword from those before it.

DATA is text files, or folders of them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from elman.data.vocabulary import Vocabulary
from elman.errors import ElmanError
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle
from elman.runtime.text import TextStream, TextStreams
from elman.runtime.watching import TextWatcher
from elman.tasks.text.options import TextOptions

if TYPE_CHECKING:
    from elman.tasks.text.job import TextJob

OPTIONS = TextOptions
RANKED_BY = "loss", min


def prepare(data: Any, options: TextOptions, deadline: float) -> TextJob:
    from elman.tasks.text.job import TextJob

    return TextJob(data, options, deadline)


def evaluate(bundle: Bundle, data: Any, encoding: str) -> dict[str, Any]:
    from elman.tasks.text import scoring

    return scoring.evaluate(bundle, data, encoding)


def facts(bundle: Bundle) -> dict[str, Any]:
    return {"tied": bundle.stack.tied}


def predict(bundle: Bundle, runtime: Runtime, data: Any, encoding: str) -> None:
    raise ElmanError("A text model predicts through stream().feed(text), generate() or evaluate().")


def predict_text(bundle: Bundle, runtime: Runtime, data: Any, encoding: str) -> str:
    raise ElmanError("A text model predicts through `elman generate`, `elman stream` or `elman eval`.")


def stream(bundle: Bundle, runtime: Runtime) -> TextStream:
    return TextStream(runtime.stream(), _vocabulary(bundle))


def streams(bundle: Bundle, runtime: Runtime, count: int) -> TextStreams:
    return TextStreams(runtime.streams(count), _vocabulary(bundle))


def watcher(
    bundle: Bundle, runtime: Runtime, *, predicts_next: bool = True, inputs: str = "", decimal: str = ""
) -> TextWatcher:
    if inputs or decimal:
        raise ElmanError("--inputs and --decimal are for rows of numbers, but this is a text model.")
    return TextWatcher(stream(bundle, runtime))


def _vocabulary(bundle: Bundle) -> Vocabulary:
    return Vocabulary.saved(bundle.vocabulary, bundle.settings)
