"""`train`, `load` and the `Model` that users hold. Only training imports torch."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elman.analysis.report.outputs import with_writers
from elman.analysis.report.summary import as_html, backbone_line, summary_rows
from elman.data.vocabulary import Vocabulary
from elman.errors import ElmanError
from elman.runtime.model_file import Bundle, read, write
from elman.tasks import ask, find_task, offered
from elman.training.budget import deadline_for
from elman.training.destination import Files, note_if_export
from elman.training.ranks import launched
from elman.training.saving import save_trained

if TYPE_CHECKING:
    from elman.runtime import Runtime

PathLike = str | os.PathLike[str]
_log = logging.getLogger("elman")


def train(
    task: str,
    data: Any,
    *,
    output: PathLike | None = None,
    resume: bool = False,
    log: PathLike | None = None,
    report: PathLike | None = None,
    progress: bool = True,
    **options: Any,
) -> Model:
    """Train a model, and save it at `output` if that is given.

        model = elman.train("text", "plays.txt", minutes=3, cell="gru")

    The options are those of `elman train`, as keywords. Ctrl-C ends the run early and returns the best
    model so far; `model.training["ended"]` says how it ended. With an `output`, the run keeps a checkpoint
    beside it, from which the same call with `resume=True` carries on.
    """
    module = find_task(task)
    settings = module.OPTIONS.from_keywords(task, options)
    deadline = deadline_for(settings)
    first = launched().rank == 0
    files = Files.of(output, log, report, resume)
    if first:
        files.check(data, settings.valid)
    write_report = (
        import_module("elman.analysis.report.training").writing(report, data) if report and first else None
    )

    from elman.training.session import open_session, run_stages

    with open_session(task, data, options, settings, files) as journal:
        prepare = partial(module.prepare, data, settings)
        bundle, outcome = run_stages(prepare, settings, deadline, progress, journal)
    record = {**outcome, "seed": settings.seed, **bundle.settings.get("training", {})}
    model = Model(replace(bundle, settings=bundle.settings | {"training": record}))
    model.curve = journal.record.curve
    if files.output and first:
        model.path = save_trained(model.bundle, files.output, resume, options.get("init"))
        if record["ended"] != "interrupted":
            journal.discard(finished=record["ended"] == "finished")
    if write_report:
        write_report(model.info(), model.curve, model.path)
    return model


def load(path: PathLike) -> Model:
    """Read a `.elman` file. This imports no torch, and runs nothing from the file."""
    return Model(read(path), Path(path))


def import_onnx(path: PathLike, node: str | None = None) -> Model:
    """Make a model from an ONNX chain of layers, or from the RNN, GRU or LSTM node of this name."""
    from elman.interop.onnx.importer import from_onnx

    imported = from_onnx(path, node)
    for line in imported.notices:
        _log.warning(line)
    return Model(imported.bundle)


def save(layer: Any, path: PathLike) -> None:
    """Save a recurrent layer of elman.nn or torch.nn, to be loaded and streamed without torch.

    elman.save(net.rnn, "layer.elman")
    elman.save([net.rnn, net.head], "net.elman")  # modules to apply in order
    """
    if isinstance(layer, Model):
        return layer.save(path)
    from elman.nn.saving import to_stack

    write(path, Bundle("layer", to_stack(layer)))


def probe(model: Model | PathLike, data: Any, **options: Any) -> dict[str, Any]:
    """`Model.probe`, for a model or its file."""
    return (model if isinstance(model, Model) else load(model)).probe(data, **options)


class Model:
    """A trained network with all that it needs to run.

    model = elman.load("plays.elman")
    model.generate("ROMEO:", length=200)
    model.evaluate("other.txt")["loss"]
    """

    def __init__(self, bundle: Bundle, path: Path | None = None) -> None:
        self.bundle = bundle
        self.path = path  # where it was last saved or loaded
        self.curve: list[dict[str, Any]] = []  # the rows of `--log`, if it was trained in this process

    @property
    def task(self) -> str:
        return self.bundle.task

    @property
    def vocabulary(self) -> tuple[str, ...] | None:
        """The tokens, in the order of a text model's outputs. The first is the unknown token."""
        return self.bundle.vocabulary

    @property
    def training(self) -> dict[str, Any]:
        """How the model was trained and how that went. It is empty for a model made elsewhere."""
        record = self.bundle.settings.get("training")
        return record if isinstance(record, dict) else {}

    def save(self, path: PathLike) -> None:
        note_if_export(Path(path))
        write(path, self.bundle)
        self.path = Path(path)

    def export(self, path: PathLike, *, prefix: str | None = None) -> str:
        """Write FILE.onnx, FILE.c or FILE.h, and say what it holds. `prefix` starts every name in C."""
        from elman.interop import export

        if reason := offered(self.task, "NOT_EXPORTED"):
            raise ElmanError(f"A {self.task} model cannot be exported: {reason}. Run it with elman.load().")
        facts = None
        with suppress(ElmanError):  # a file may lack its task's arrays, and still hold a whole network
            facts = self.info()
        return export(self.bundle, path, prefix=prefix, facts=facts)

    def stream(self) -> Any:
        """A new stream, with an empty state. A text model's takes strings, and a table's takes rows."""
        return ask(self.task, "stream", self.bundle, self.runtime)

    def streams(self, count: int) -> Any:
        """New streams that advance together as a batch, and can be reset one by one."""
        return ask(self.task, "streams", self.bundle, self.runtime, count)

    def predict(self, data: Any, *, encoding: str = "utf-8", **options: Any) -> Any:
        """The task's predictions for a path, a DataFrame or a list. The options are those of `elman predict`.

        A bare layer gives its output at every step of a CSV file, of [T, D], or of [B, T, D] with `lengths`.
        """
        options = with_writers(self.task, options)
        return ask(self.task, "predict", self.bundle, self.runtime, data, encoding, **options)

    def evaluate(self, data: Any, *, encoding: str = "utf-8", **options: Any) -> dict[str, Any]:
        """The model's figures on the data, with a baseline's under "baseline"."""
        return ask(self.task, "evaluate", self.bundle, data, encoding, **options)

    def probe(self, data: Any, *, report: PathLike | None = None, **options: Any) -> dict[str, Any]:
        """What the state remembers of this data, and for how long. The options are those of `elman probe`.

        model.probe("plays.txt", report="memory.html")["effective_context"]
        """
        from elman.analysis.report.page import check_page

        if report:
            check_page(report, data)
        result = import_module("elman.analysis.probe").probe(self.bundle, data, **options)
        if report:
            name = f"{self.path.name}, " if self.path else ""
            import_module("elman.analysis.report.probe").write(report, result, name + self._summary())
        return result

    def generate(
        self,
        prompt: str = "",
        length: int = 500,
        *,
        temperature: float = 0.8,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        beam: int | None = None,
    ) -> str:
        """The text of `length` tokens that follow the prompt. The prompt is not part of the result.

        With `beam`, it is the likeliest that a search of that width finds, and nothing is drawn.
        """
        return "".join(
            self.generate_pieces(
                prompt, length, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed, beam=beam
            )
        )

    def generate_pieces(
        self,
        prompt: str = "",
        length: int = 500,
        *,
        temperature: float = 0.8,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        beam: int | None = None,
    ) -> Iterator[str]:
        """As `generate`, but gives each token's text as soon as it is drawn."""
        from elman.tasks.text import generation

        given = self._text_vocabulary, self.runtime, prompt, length
        return generation.write(
            *given, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed, beam=beam
        )

    def info(self) -> dict[str, Any]:
        """What the model is, as plain data."""
        stack = self.bundle.stack
        facts = {
            "task": self.task,
            **stack.backbone_facts(),
            "input_size": stack.input_size,
            "output_size": stack.output_size,
            "parameters": stack.parameter_count,
        }
        if self.vocabulary is not None:
            facts |= {"tokens": self.bundle.settings.get("tokens"), "vocabulary_size": len(self.vocabulary)}
        if task_facts := offered(self.task, "facts"):
            facts |= task_facts(self.bundle)
        return facts | ({"training": self.training} if self.training else {})

    def __repr__(self) -> str:
        return f"<elman.Model {self._summary()}>"

    def _summary(self) -> str:
        return f"{self.task}: {backbone_line(self.info())}"

    def _repr_html_(self) -> str:
        return as_html(summary_rows(self.info()))

    @cached_property
    def runtime(self) -> Runtime:
        """The network alone, compiled: it takes and gives numbers, whatever the task."""
        from elman.models.running import runtime_for

        return runtime_for(self.bundle.stack)

    @cached_property
    def _text_vocabulary(self) -> Vocabulary:
        if self.task != "text":
            raise ElmanError(f"Only a text model writes text, and this one's task is {self.task}.")
        return Vocabulary.saved(self.vocabulary or (), self.bundle.settings)
