"""The file from which a run carries on. See docs/file-format.md."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from elman.errors import ElmanError
from elman.runtime import container
from elman.runtime.json_values import entry, typed
from elman.runtime.serialize import Arrays
from elman.training.destination import unused
from elman.training.identity import Identity, differences

log = logging.getLogger("elman")
_KIND = container.Kind(
    "checkpoint", "elman-checkpoint", container.FORMAT, "Leave out --resume to start again."
)
_NUMBERS = {
    "measured": dict[str, list[float]],
    "curve": list[dict[str, float]],
    "seconds": float,
    "run": dict[str, float | None],
}


@dataclass
class Checkpoint:
    """A run is a list of stages: any folds, and then the model itself."""

    identity: Identity
    measured: dict[str, list[float]] = field(default_factory=dict)  # what `settled` gave, for each job
    folds: list[dict[str, Any]] = field(default_factory=list)  # the figures of those that are finished
    curve: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0  # of training, in all stages
    run: dict[str, Any] = field(default_factory=dict)  # the stage in hand: its numbers,
    arrays: Arrays = field(default_factory=dict)  # and its tensors
    began_in_format: int = container.FORMAT


class CheckpointFile:
    """MODEL.checkpoint, beside the model."""

    def __init__(self, output: Path) -> None:
        self.output = output
        self.path = output.with_name(output.name + ".checkpoint")
        self._aside: Path | None = None  # another run's
        self._ours = False

    def write(self, checkpoint: Checkpoint) -> None:
        if not self._ours and self.path.exists():
            self._aside = self.path.replace(unused(lambda number: Path(f"{self.path}.old{number}")))
            log.warning(
                f"An unfinished run left {self.path}, and --resume was not given. It is kept as "
                f"{self._aside.name} until this run finishes: to carry on from it, give it its name back."
            )
        description = {name: value for name, value in vars(checkpoint).items() if name != "arrays"}
        container.write(self.path, _KIND, description, checkpoint.arrays)
        self._ours = True

    def resume(self, identity: Identity) -> Checkpoint:
        if not self.path.exists():
            if self.output.exists():
                raise ElmanError(
                    f"There is no {self.path} to resume from: the run that wrote {self.output} has finished. "
                    "Leave out --resume to train again and replace it, or give -o another name."
                )
            log.warning(f"There is no {self.path} yet, so the run starts from the beginning.")
            return Checkpoint(identity)
        description, arrays = container.read(self.path, _KIND)
        try:
            for name, kind in _NUMBERS.items():
                typed(
                    description[name], kind
                )  # only as a check, since it would turn whole numbers into floats
            entry(description, "folds", list)
            changed = differences(description["identity"], identity)
        except (ElmanError, KeyError, TypeError, AttributeError) as error:
            raise ElmanError(f"{self.path} is not a usable checkpoint. {_KIND.origin}") from error
        if changed:
            raise ElmanError(
                f"{self.path} is from another run: {'; '.join(changed)}. "
                "Repeat that run's command with --resume, or leave out --resume to start again."
            )
        self._ours = True
        return Checkpoint(
            **{name: description[name] for name in ("identity", "folds", *_NUMBERS)},
            arrays=arrays,
            began_in_format=description.get("began_in_format", 1),
        )

    def remove(self, finished: bool) -> None:
        if self._ours:
            self.path.unlink(missing_ok=True)
        if self._aside and finished:
            self._aside.unlink(missing_ok=True)
