"""Saves what a run has made. Only a run that finishes may cost the user an earlier model."""

from __future__ import annotations

import logging
import os
import shutil
from pathlib import Path

from elman.errors import ElmanError
from elman.runtime.model_file import Bundle, read, write
from elman.training.destination import spare_name, unused

log = logging.getLogger("elman")


def save_trained(bundle: Bundle, output: Path, resumed: bool, origin: str | os.PathLike[str] | None) -> Path:
    """Returns where the model went. `origin` is the model that the run began from, and needs to resume."""
    ended = bundle.settings["training"]["ended"]
    place = spare_name(output, ended)
    try:
        # Ctrl-C is a usual way to end a run, so its model goes where it was asked for.
        if ended == "interrupted" and place != output and not (origin and output.samefile(origin)):
            place = output
            if not (resumed and _was_interrupted(output)):
                _keep_a_copy(output)
        write(place, bundle)
    except ElmanError as error:
        raise ElmanError(
            f"{error} The run's checkpoint is whole: mend that, and run the same command with --resume."
        ) from error
    if place != output:
        log.warning(f"{output} is left as it was. The weights kept are in {place}.")
    return place


def _keep_a_copy(model: Path) -> None:
    copy = unused(lambda number: model.with_stem(f"{model.stem}.old{number}"))
    try:
        shutil.copy2(model, copy)
    except OSError as error:
        copy.unlink(missing_ok=True)
        raise ElmanError(f"Cannot keep a copy of {model}: {error.strerror}.") from error
    log.warning(f"This run did not finish, so the earlier {model} is kept as {copy.name}.")


def _was_interrupted(model: Path) -> bool:
    try:
        training = read(model).settings.get("training")
    except ElmanError:
        return False
    return isinstance(training, dict) and training.get("ended") == "interrupted"
