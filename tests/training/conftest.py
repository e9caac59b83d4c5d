import math
import signal

import pytest

import elman
from elman.training import files
from elman.training.trainer import Trainer


class CrashError(Exception):
    pass


@pytest.fixture
def crash(monkeypatch):
    """Trains with a checkpoint at every step, and fails in place of the given update."""

    def train(updates, *arguments, **options):
        left, update = iter(range(updates - 1)), Trainer.update

        def failing(self, *numbers):
            if next(left, None) is None:
                raise CrashError
            return update(self, *numbers)

        with monkeypatch.context() as patch:
            patch.setattr(files, "_INTERVAL", 0)
            patch.setattr(files, "_WRITING_SHARE", math.inf)
            patch.setattr(Trainer, "update", failing)
            with pytest.raises(CrashError):
                elman.train(*arguments, progress=False, **options)

    return train


@pytest.fixture
def updates(monkeypatch):
    """The number of each step that is taken from now on."""
    taken, update = [], Trainer.update
    monkeypatch.setattr(
        Trainer,
        "update",
        lambda trainer, *rest: taken.append(trainer.counters.steps) or update(trainer, *rest),
    )
    return taken


@pytest.fixture
def at_step(monkeypatch):
    """Calls a function, or sends this process a signal, just before the update that follows so many steps."""

    def arrange(step, action):
        update = Trainer.update

        def acting(trainer, *numbers):
            if trainer.counters.steps == step:
                action() if callable(action) else signal.raise_signal(action)
            return update(trainer, *numbers)

        monkeypatch.setattr(Trainer, "update", acting)

    return arrange
