"""`Model`: what the models of all tasks share."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import cached_property
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeVar, Unpack

from elman.data.options import ReadKeywords, ReadOptions
from elman.data.tables import frame_to_csv
from elman.errors import ElmanError, OptionError
from elman.optional import wrap_methods
from elman.options import as_flag
from elman.outputs import reserve
from elman.runtime.model_file import Bundle, setting, write
from elman.runtime.quantize import is_quantized, quantize, round_matrices

if TYPE_CHECKING:
    from elman.models.restore import NetworkModule
    from elman.runtime import Runtime
    from elman.runtime.watching import Watcher
    from elman.runtime.window import Windowing
    from elman.tasks.subject import Subject
    from elman.training.job import Job
    from elman.training.options import Options

PathLike = str | os.PathLike[str]
Figures = dict[str, Any]
Method = TypeVar("Method", bound=Callable[..., Any])
_log = logging.getLogger("elman")


def reads_data(method: Method) -> Method:
    """Spells out a method's `**reading` in its signature, for `help` and notebooks."""
    declared = signature(method)
    *own, _ = declared.parameters.values()
    reading = [
        Parameter(one.name, Parameter.KEYWORD_ONLY, default=None, annotation=one.type)
        for one in fields(ReadOptions)
    ]
    vars(method)["__signature__"] = declared.replace(parameters=[*own, *reading])
    return method


def check_path(name: str, path: PathLike) -> PathLike:
    """Refuses `plot=True` and the like."""
    if not isinstance(path, str | os.PathLike):
        raise ElmanError(f"{name} takes the path of the file to write, not {path!r:.40}.")
    return path


class Model:
    """A trained network with all that it needs to run. Each task has a subclass.

    model = elman.load("plays.elman")
    model.generate("ROMEO:", length=200)
    model.evaluate("other.txt")["loss"]
    """

    training_options: ClassVar[type[Options]]
    ranked_by: ClassVar[tuple[str, Callable[..., Any]]]  # the score that ranks models, and `min` or `max`
    why_not_exported: ClassVar[str] = ""
    learned_arrays: ClassVar[tuple[str, ...]] = ()  # how the names of weights in `bundle.arrays` start
    predicts_several_files: ClassVar[bool] = False

    def __init__(self, bundle: Bundle, path: Path | None = None) -> None:
        self.bundle = bundle
        self.path = path  # where it was last saved or loaded
        self.curve: list[dict[str, Any]] = []  # the rows of `--log`, if it was trained in this process

    def __init_subclass__(cls) -> None:
        wrap_methods(cls)

    @classmethod
    def prepare(cls, data: Any, options: Any, deadline: float) -> Job:
        """Read the data, and build a network that suits it and the time left. `options` are `training_options`.

        The job's bundle may hold, in settings["training"]["figures"], what `evaluate` would give on the
        validation data. `elman train` then prints that in place of the baseline's loss.
        """
        raise NotImplementedError

    @property
    def task(self) -> str:
        """The task's name, or "layer" for a network that was saved or imported."""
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

    @cached_property
    def runtime(self) -> Runtime:
        """The network alone, compiled: it takes and gives numbers, whatever the task."""
        from elman.models.running import runtime_for

        return runtime_for(self.bundle.network)

    def module(self) -> NetworkModule:
        """Return the network as a new torch module with the trained weights, to train further or build on.

            module = model.module()
            elman.save(module, "tuned.elman", example=x)

        It takes what the model's ONNX export takes as `x`, and gives its `y`. A forecaster's takes a window that
        is scaled already, and a translator's or captioner's is its decoder's first layer.
        """
        from elman.models.restore import NetworkModule

        return NetworkModule(self.bundle.network)

    def save(self, path: PathLike) -> None:
        """Write the model file. It holds none of the training data, and so no baseline that was fitted to it.

            model.save("load.elman")

        Args:
            path: The file to write.
        """
        with reserve(path, kind="model"):
            write(path, self.bundle)
        self.path = Path(path)

    def export(self, path: PathLike, *, prefix: str | None = None) -> str:
        """Write the network as ONNX or C, and return a line that says what the file holds.

            model.export("load.onnx")

        Args:
            path: FILE.onnx, FILE.c or FILE.h.
            prefix: What every name in the C file starts with. Default: the file's name.
        """
        from elman.interop import export

        if reason := self.why_not_exported:
            raise ElmanError(f"A {self.task} model cannot be exported: {reason}. Run it with elman.load().")
        facts = None
        with suppress(ElmanError):  # a file may lack its task's arrays, and still hold a whole network
            facts = self.info()
        with reserve(path, self.path):
            return export(self.bundle, path, prefix=prefix, facts=facts, window=self._windowing())

    def quantize(self) -> Self:
        """Return a copy with int8 weights, scaled by row. It is a quarter of the size, and a large one runs faster.

        model.quantize().save("small.elman")
        """
        bundle = self.bundle
        learned = {name: one for name, one in bundle.arrays.items() if name.startswith(self.learned_arrays)}
        networks = {name: quantize(network) for name, network in bundle.networks.items()}
        arrays = bundle.arrays | round_matrices(learned)
        return type(self)(replace(bundle, network=quantize(bundle.network), networks=networks, arrays=arrays))

    @reads_data
    def predict(self, data: Any, **reading: Unpack[ReadKeywords]) -> Any:
        """Return the task's predictions. Each subclass documents its result and its further options.

            model.predict("new.csv")

        Args:
            data: A path, a DataFrame or a list.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        raise NotImplementedError

    @reads_data
    def evaluate(self, data: Any, *, train: Any = None, **reading: Unpack[ReadKeywords]) -> Figures:
        """Score the model on labelled data, beside its baselines.

            figures = model.evaluate("test.csv", train="train.csv")

        The result has each score as a float, and the "count" of "unit"s scored. The best baseline's scores are under
        "baseline", with its "name", and any others in "other_baselines".

        Args:
            data: The data to score, in any form that training takes.
            train: The training data, to fit the baselines on. A model fresh from `train` has them already.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        raise NotImplementedError

    def stream(self) -> Any:
        """Return a new stream, with an empty state. A text model's takes strings, and a table's takes rows.

        y = model.stream().step(x)
        """
        self._refuse_streaming()

    def streams(self, count: int) -> Any:
        """Return new streams that advance together as a batch, and can be reset one by one.

            ys = model.streams(100).step(xs)

        Args:
            count: The number of streams.
        """
        self._refuse_streaming()

    def generate(
        self,
        prompt: str = "",
        length: int = 500,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        beam: int | None = None,
        stop: str | Sequence[str] | None = None,
        state: Any = None,
    ) -> str:
        """Continue a prompt with a text model. The prompt is not part of the result.

            model.generate("ROMEO:", length=200, seed=1)

        Args:
            prompt: The text to continue.
            length: The number of tokens to generate.
            temperature: 1 samples from the model's distribution, and 0 is greedy. Default: 0.8.
            top_k: Sample from the `top_k` likeliest tokens.
            top_p: Sample from the fewest tokens that hold this much probability (nucleus sampling).
            seed: The same seed gives the same text.
            beam: Run a beam search of this width in place of sampling.
            stop: End just before this text, or before the first of several.
            state: A stream, or its `state`, to go on from. The prompt follows what it has read. It is not changed.
        """
        sampling: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        return "".join(self.generate_pieces(prompt, length, beam=beam, stop=stop, state=state, **sampling))

    def generate_pieces(
        self,
        prompt: str = "",
        length: int = 500,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        beam: int | None = None,
        stop: str | Sequence[str] | None = None,
        state: Any = None,
    ) -> Iterator[str]:
        """Yield each token's text as soon as it is sampled. The arguments are those of `generate`.

        for piece in model.generate_pieces("ROMEO:"):
            print(piece, end="")
        """
        raise ElmanError(f"Only a text model writes text, and this one's task is {self.task}.")

    @reads_data
    def probe(
        self,
        data: Any,
        *,
        report: PathLike | None = None,
        window: int | None = None,
        item: str | None = None,
        to: str | None = None,
        at: int | None = None,
        seed: int = 0,
        **reading: Unpack[ReadKeywords],
    ) -> dict[str, Any]:
        """Measure what the state remembers of some data, and for how long.

            model.probe("plays.txt", report="memory.html")["effective_context"]

        Args:
            data: As for `evaluate`; for a bare network, a table or an array of numbers.
            report: Where to write an HTML page of charts.
            window: The steps that a gradient reaches back. Default: as far as the memory reaches.
            item: The input to change: a piece of the text, or a column. Default: the one that moves the loss most.
            to: The text that replaces the item.
            at: The step to change, from 1; or where to start looking for the text.
            seed: For the steps that are sampled.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        from elman.analysis.probe import probe
        from elman.analysis.report.page import reserve_page

        with reserve_page(report and check_path("report", report), self.path, data):
            result = probe(
                self.task,
                lambda: self.subject(data, **reading),
                window=window,
                item=item,
                to=to,
                at=at,
                seed=seed,
            )
            if report:
                from elman.analysis.probe.report import write

                write(report, result, (f"{self.path.name}, " if self.path else "") + self._summary())
        return result

    def info(self) -> dict[str, Any]:
        """Return what the model is, as `elman info --json` prints it.

        model.info()["parameters"]
        """
        network = self.bundle.network
        facts = {
            "task": self.task,
            **network.backbone_facts(),
            "input_size": network.input_size,
            "output_size": network.output_size,
            "parameters": network.parameter_count,
        }
        if is_quantized(network):
            facts["weights"] = "int8"
        if self.vocabulary is not None:
            facts |= {"tokens": self.bundle.settings.get("tokens"), "vocabulary_size": len(self.vocabulary)}
        return facts | self._facts() | ({"training": self.training} if self.training else {})

    def __repr__(self) -> str:
        return f"<elman.{type(self).__name__} {self._summary()}>"

    def _repr_html_(self) -> str:
        from elman.analysis.report.summary import as_html, summary_rows

        return as_html(summary_rows(self.info()))

    # What the commands and the probes ask of a task.

    def format_predictions(self, data: Any, **options: Any) -> str:
        """What `elman predict` prints. The options are those of `predict`."""
        return frame_to_csv(self.predict(data, **options))

    def watcher(self, **reading: Unpack[ReadKeywords]) -> Watcher:
        """What answers the lines of `elman stream`."""
        self._refuse_streaming()

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        """The network and the data as the probes see them. This imports torch."""
        raise NotImplementedError

    @classmethod
    def detail_rows(cls, figures: Figures) -> list[Any]:
        """A table to print under the scores, such as a confusion matrix."""
        return []

    @classmethod
    def baseline_wins(cls, figures: Figures) -> bool:
        """Whether the best baseline in a result of `evaluate` beats the model."""
        if not figures.get("baseline"):
            return False
        name, best = cls.ranked_by
        return bool(best(figures[name], figures["baseline"][name]) != figures[name])

    # For subclasses.

    def _facts(self) -> dict[str, Any]:
        """What the task adds to `info`."""
        return {}

    def _windowing(self) -> Windowing | None:
        """For a network that reads whole windows of rows: how an export makes those from raw ones."""
        return None

    def _read_options(self, given: Mapping[str, Any]) -> ReadOptions:
        """The options of training, with those given in their place.

        A keyword that a method lacks arrives here too, and is refused.
        """
        given = {name: value for name, value in given.items() if value is not None}
        options, known = self._option_names(), {one.name for one in fields(ReadOptions)}
        for name in given.keys() - (options & known):
            if name in options:
                raise OptionError(
                    f"{as_flag(name)} does not apply to a trained {self.task} model. Give it in training."
                )
            raise OptionError(f"{as_flag(name)} does not apply to a {self.task} model.")
        saved = setting(self.bundle, "reading", ReadOptions) if "reading" in self.bundle.settings else None
        return (saved or ReadOptions()).updated(**given)

    def _option_names(self) -> set[str]:
        return {one.name for one in fields(self.training_options)}

    def _note_missing_baselines(self) -> None:
        _log.warning(
            "A model file holds no training data. Give it with --train DATA (train= in Python) to fit the baselines "
            "that need it, and to check that none of this data was trained on."
        )

    def _refuse_streaming(self) -> NoReturn:
        raise ElmanError(f"A {self.task} model cannot stream. It can predict and evaluate.")

    def _summary(self) -> str:
        from elman.analysis.report.summary import backbone_line

        return f"{self.task}: {backbone_line(self.info())}"


wrap_methods(Model)
