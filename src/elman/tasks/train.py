"""`elman.train`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, overload

from elman.optional import naming_missing_packages
from elman.tasks import as_model, find_task
from elman.tasks.model import Model, PathLike
from elman.training.files import open_files
from elman.training.job import deadline_for

if TYPE_CHECKING:
    from elman.tasks.caption.model import CaptionModel
    from elman.tasks.classify.model import ClassifyModel
    from elman.tasks.forecast.model import ForecastModel
    from elman.tasks.regress.model import RegressModel
    from elman.tasks.tag.model import TagModel
    from elman.tasks.text.model import TextModel
    from elman.tasks.translate.model import TranslateModel


@overload
def train(task: Literal["text"], data: Any, **options: Any) -> TextModel: ...
@overload
def train(task: Literal["regress"], data: Any, **options: Any) -> RegressModel: ...
@overload
def train(task: Literal["forecast"], data: Any, **options: Any) -> ForecastModel: ...
@overload
def train(task: Literal["classify"], data: Any, **options: Any) -> ClassifyModel: ...
@overload
def train(task: Literal["tag"], data: Any, **options: Any) -> TagModel: ...
@overload
def train(task: Literal["translate"], data: Any, **options: Any) -> TranslateModel: ...
@overload
def train(task: Literal["caption"], data: Any, **options: Any) -> CaptionModel: ...
@overload
def train(task: str, data: Any, **options: Any) -> Model: ...
@naming_missing_packages()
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
    """Train a model, and return it as its task's subclass of `Model`.

        model = elman.train("text", "plays.txt", minutes=3, cell="gru")

    Ctrl-C ends the run early and returns the best model so far; `model.training["ended"]` says how it ended.

    Args:
        task: text, classify, tag, regress, forecast, translate or caption.
        data: A path, a list of paths, or the data itself, such as a DataFrame.
        output: Where to save the model. The run keeps a checkpoint beside it.
        resume: Continue from the checkpoint that the same call left.
        log: Where to write the learning curve, as JSON Lines.
        report: Where to write an HTML page with the learning curve.
        progress: Whether to show progress on standard error.
        options: The flags of `elman train TASK --help`, as keywords.
    """
    kind = find_task(task)
    settings = kind.training_options.from_keywords(task, options)
    deadline = deadline_for(settings)
    with open_files(output, log, report, resume, data, options) as files:
        write_report = None
        if files.report:
            from elman.analysis.report.training import training_reporter

            write_report = training_reporter(files.report, data)

        from elman.training.run import run

        bundle, outcome, curve = run(task, data, options, settings, kind.prepare, deadline, files, progress)
        record = {**outcome, "seed": settings.seed, **bundle.settings.get("training", {})}
        added = {"training": record, "reading": settings.reading.saved()}
        model = as_model(replace(bundle, settings=bundle.settings | added))
        model.curve, model.path = curve, files.save(model.bundle)
        if write_report:
            write_report(model.info(), model.curve, model.path)
    return model
