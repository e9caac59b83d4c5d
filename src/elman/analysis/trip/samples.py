"""A trip's task: its batches, checked, and how predictions are scored."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from elman.analysis.trip.generators import BUILT_IN, WITH_CURRICULUM, Sample
from elman.errors import ElmanError
from elman.models.config import run_file

LAST_START = 5  # training samples begin after up to so many steps that do not matter
_MAX_TOKEN = 65_535
_FORM = (
    "A generator is `def NAME(distance, rng)`, and returns (inputs, answers): T whole numbers from 0 or "
    "T rows of floats, and the number or numbers that are due at the last steps."
)


@dataclass(frozen=True)
class Samples:
    inputs: np.ndarray  # tokens [B, T] or floats [B, T, D], padded at the end
    lengths: np.ndarray  # [B]
    answers: np.ndarray  # [B, K], classes or floats, due at each row's last K steps

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: np.ndarray | slice) -> Samples:
        return Samples(self.inputs[rows], self.lengths[rows], self.answers[rows])


@dataclass(frozen=True)
class SyntheticTask:
    name: str
    generator: Callable[..., Sample]
    choices: int | None = None  # the values of an answer, where they are known to be equally likely
    curriculum: bool = False  # whether it trains with one by default

    def takes(self, argument: str) -> bool:
        return argument in inspect.signature(self.generator).parameters

    @property
    def default_items(self) -> int | None:
        if not self.takes("items"):
            return None
        usual = inspect.signature(self.generator).parameters["items"].default
        return usual if isinstance(usual, int) else 1

    def draw(
        self, count: int, rng: np.random.Generator, distance: int, items: int | None, start: int | None = None
    ) -> Samples:
        """Fresh samples. Without a `start`, each has a random one, as in training."""
        given: dict[str, Any] = {"distance": distance, "rng": rng} | ({"items": items} if items else {})
        starts = rng.integers(LAST_START + 1, size=count).tolist() if start is None else [start] * count
        moves = self.takes("start")
        try:
            drawn = [self.generator(**given, **({"start": at} if moves else {})) for at in starts]
        except Exception as error:
            raise ElmanError(
                f"The task {self.name} failed at distance {distance}: {type(error).__name__}: {error}. {_FORM}"
            ) from error
        try:
            return _stacked(drawn)
        except (TypeError, ValueError) as error:
            raise ElmanError(f"The task {self.name} gave a bad sample: {error}. {_FORM}") from error


def find_generator(choice: str | Callable[..., Sample]) -> SyntheticTask:
    """A built-in task by name, a generator, or the generator NAME in a Python file, given as FILE.py:NAME."""
    if callable(choice):
        return SyntheticTask(getattr(choice, "__name__", "own"), choice)
    file, _, name = str(choice).rpartition(":")
    if file.endswith(".py"):
        generator = run_file(file, "--task").get(name)
        if not callable(generator):
            raise ElmanError(f"{file} has no function named {name!r}. {_FORM}")
        return SyntheticTask(name, generator)
    name = str(choice).replace("-", "_").replace(" ", "_")
    if name not in BUILT_IN:
        raise ElmanError(f"--task must be among {', '.join(BUILT_IN)}, or FILE.py:NAME, not {choice!r}.")
    return SyntheticTask(name, *BUILT_IN[name], curriculum=name in WITH_CURRICULUM)


def _stacked(drawn: list[Sample]) -> Samples:
    if not all(isinstance(sample, tuple | list) and len(sample) == 2 for sample in drawn):
        raise ValueError("it is not a pair")
    rows = [np.asarray(inputs) for inputs, _ in drawn]
    due = [np.ravel(answers) for _, answers in drawn]
    if any(row.ndim not in (1, 2) or row.shape[1:] != rows[0].shape[1:] or not row.size for row in rows):
        raise ValueError(f"its inputs have the shapes {sorted({row.shape for row in rows})[:3]}")
    lengths, counts = np.array([len(row) for row in rows]), sorted({len(answers) for answers in due})
    if len(counts) > 1:
        raise ValueError(f"one has {counts[0]} answers and another {counts[-1]}, where all must have as many")
    if not 1 <= counts[0] <= lengths.min():
        raise ValueError(f"it has {counts[0]} answers for {lengths.min()} steps")
    steps = np.concatenate(rows)
    steps = _checked(steps.astype(np.float32) if steps.ndim == 2 else steps, "inputs")
    steps = steps[:, None] if steps.ndim == 1 and steps.dtype.kind == "f" else steps
    inputs = np.zeros((len(rows), lengths.max(), *steps.shape[1:]), steps.dtype)
    inputs[np.arange(lengths.max()) < lengths[:, None]] = steps
    return Samples(inputs, lengths, _checked(np.stack(due), "answers"))


def _checked(values: np.ndarray, what: str) -> np.ndarray:
    if values.dtype.kind == "f":
        if not np.isfinite(values := values.astype(np.float32, copy=False)).all():
            raise ValueError(f"its {what} hold NaN or infinity")
        return values
    if values.dtype.kind not in "biu":
        raise ValueError(f"its {what} are not numbers")
    if values.min() < 0 or values.max() > _MAX_TOKEN:
        raise ValueError(
            f"its {what} run from {values.min()} to {values.max()}, but tokens and classes are from 0 to "
            f"{_MAX_TOKEN:,} (give quantities as floats)"
        )
    return values.astype(np.int64, copy=False)


_TOLERANCE = 0.2  # of the answers' standard deviation: for adding, about Hochreiter and Schmidhuber's
_GUESSES = 128  # answers that are tried as a constant guess


@dataclass(frozen=True)
class Scorer:
    """What a task's samples look like, and which predictions count as correct."""

    task: SyntheticTask
    tokens: int  # 0 if the inputs are floats
    channels: tuple[int, ...]  # the shape of one step's input
    classes: int  # 0 if the answers are floats
    mean: float
    deviation: float

    @classmethod
    def of(cls, task: SyntheticTask, samples: Samples) -> Scorer:
        inputs, answers = samples.inputs, samples.answers
        if (answers == answers[0]).all():
            raise ElmanError(
                f"The task {task.name} gave the same answer in {len(samples):,} samples, so it needs no memory. "
                "Draw the answer with `rng`."
            )
        tokens, classes = (0 if part.dtype.kind == "f" else int(part.max()) + 1 for part in (inputs, answers))
        return cls(task, tokens, inputs.shape[2:], classes, float(answers.mean()), float(answers.std()))

    def checked(self, samples: Samples) -> Samples:
        """The same samples, if a network made for the first ones can read them."""
        if samples.inputs.shape[2:] != self.channels or any(
            count and (part.dtype.kind == "f" or part.max() >= count)
            for part, count in ((samples.inputs, self.tokens), (samples.answers, self.classes))
        ):
            raise ElmanError(
                f"The task {self.task.name} gave a token, a class or a shape that was in none of its first "
                "samples, from which the network was sized."
            )
        return samples

    def correct(self, predictions: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return np.abs(predictions - answers) <= (0 if self.classes else _TOLERANCE * self.deviation)

    def scores(self, predictions: np.ndarray, samples: Samples) -> dict[str, float]:
        """The share of samples with every answer right, and of single answers, each beside chance."""
        accuracy, per_answer = _shares(self.correct(predictions, samples.answers))
        chance, per_answer_chance = self._chance(samples.answers)
        return {
            "accuracy": accuracy,
            "chance": chance,
            "per_answer": per_answer,
            "per_answer_chance": per_answer_chance,
        }

    def _chance(self, answers: np.ndarray) -> tuple[float, float]:
        """The scores of the best guess that ignores the inputs."""
        if choices := self.task.choices:
            return float(choices) ** -answers.shape[1], 1 / choices
        # Each half is guessed from the other: a guess scored on the samples that chose it would flatter chance.
        halves = np.array_split(answers, 2)
        whole, single = [], []
        for known, unknown in (halves, halves[::-1]):
            agree = self.correct(known[:_GUESSES, None], known)  # [guess, sample, K]
            whole.append(self.correct(known[agree.all(2).sum(1).argmax()], unknown))
            single.append(self.correct(known[agree.sum(1).argmax(0), np.arange(known.shape[1])], unknown))
        return _shares(np.concatenate(whole))[0], _shares(np.concatenate(single))[1]


def _shares(correct: np.ndarray) -> tuple[float, float]:
    return float(correct.all(1).mean()), float(correct.mean())
