"""The options of a trip, checked before anything slow happens, and the trials that they ask for."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from typing import Any, TypeVar

from elman.analysis.arguments import listed, whole_number, whole_numbers
from elman.analysis.trip.generators import BUILT_IN
from elman.analysis.trip.samples import SyntheticTask, find_generator
from elman.errors import ElmanError
from elman.models.config import BaselineBackbone, Core, backbone_defaults, configured, find_cell
from elman.options import check_keywords, option
from elman.runtime.architectures import MAX_WINDOW
from elman.training.job import DEFAULT_MINUTES, deadline_for
from elman.training.options import MAX_HIDDEN, MAX_SEED, Options

LADDER = (5, 10, 20, 50, 100, 200, 500, 1000)
SCHEMES = ("chrono", "none", "forget_bias", "orthogonal", "identity")
DEFAULT_STEPS, DEFAULT_BATCH = 2000, 32
_DEFAULT_HIDDEN = 32
MAX_FLOATS = 1 << 28  # in the weights, or in one batch's outputs
_MAX_DISTANCE = 50_000
_MAX_ITEMS = 256
_MAX_TRIALS = 5000
_RESERVE = 0.04  # of the time, for the last run's tests and for the page
_LISTS = "Lists: a run for each combination"
Named = TypeVar("Named", SyntheticTask, Core)


@dataclass(frozen=True)
class Trial:
    """One network, to be trained at one distance."""

    task: SyntheticTask
    cell: Core
    initialize: str
    items: int | None
    distance: int
    test_distances: tuple[int, ...]
    curriculum: bool
    options: Options

    @property
    def unseen_distances(self) -> list[int]:
        shorter = () if self.curriculum else (self.distance // 2,)  # a curriculum trains on shorter ones
        wanted = self.test_distances or (*shorter, 2 * self.distance)
        return [distance for distance in wanted if distance not in (0, self.distance)]


@dataclass(frozen=True, kw_only=True)
class TripOptions:
    task: Any = option(
        _LISTS, "A,...", f"{', '.join(BUILT_IN)}, or yours as FILE.py:NAME. Default: recall.", "recall"
    )
    cell: Any = option(
        _LISTS,
        "A,...",
        "Built-in cells, yours as FILE.py:NAME, transformer or feedforward. Default: rnn,gru,lstm.",
        "rnn,gru,lstm",
    )
    distances: Any = option(
        _LISTS, "N,...", "Steps to the answer. Default: 5, 10, 20 ... 1000, until one fails."
    )
    hidden: Any = option(_LISTS, "N,...", "The hidden size. Default: 32, or 64 if a cell is a mixing layer.")
    items: Any = option(_LISTS, "N,...", "Items to remember at once. Default: by task.")
    initialize: Any = option(
        _LISTS,
        "A,...",
        f"The initialisation: {', '.join(SCHEMES)}. Default: chrono, if the cell has a forget gate.",
        "chrono",
    )
    seed: Any = option(_LISTS, "N,...", "For the weights and the samples. Default: 0.", 0)
    test_distances: Any = option(
        "", "N,...", "Also test a solved run here. Default: half and twice its distance."
    )
    steps: int | None = option("Budget", "N", f"Updates before a run has failed. Default: {DEFAULT_STEPS}.")
    minutes: float | None = option(
        "Budget", "M", "Time for all the runs. Default: 3, or no limit with --steps."
    )
    layers: int | None = option("Model", "N", "Layers. Default: 1, and 2 for transformer and feedforward.")
    batch: int | None = option("Tuning", "N", f"Samples in a batch. Default: {DEFAULT_BATCH}.")
    window: int | None = option(
        "Tuning", "N", "Steps that a transformer or feedforward sees. Default: a whole sample."
    )
    curriculum: bool | None = option(
        "Tuning",
        "",
        "Train at distance 1 first, and double it as each is learned. Default: for associative_recall.",
    )
    # These share the flags of `elman train`.
    positions: str | None = None
    learning_rate: float | None = None
    threads: int | None = None
    device: str = "auto"

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> TripOptions:
        check_keywords("A trip", keywords, [field.name for field in fields(cls)])
        return cls(**{name: value for name, value in keywords.items() if value is not None})

    def deadline(self) -> float:
        """--steps alone sets no time limit, as in training. Here it may be combined with --minutes."""
        if self.steps is not None and self.minutes is None:
            return math.inf
        minutes = Options(minutes=self.minutes).minutes or DEFAULT_MINUTES
        return deadline_for(Options(minutes=minutes * (1 - _RESERVE)))

    def trials(self) -> list[Trial]:
        """Each configuration's trial at the ladder's first distance, or at every given distance, shortest first."""
        tasks = _named_apart("task", map(find_generator, listed("task", self.task)))
        distances = LADDER if self.distances is None else sorted(_distances("distances", self.distances))
        cells = self._cells()
        usual = max(_DEFAULT_HIDDEN, *(backbone_defaults(cell).head_width for cell in cells))
        sizes = whole_numbers("hidden", usual if self.hidden is None else self.hidden, 1, MAX_HIDDEN)
        axes: tuple[Sequence[Any], ...] = (
            distances[:1] if self.distances is None else distances,
            self._with_items(tasks),
            cells,
            self._schemes(),
            sizes,
            whole_numbers("seed", self.seed, 0, MAX_SEED),
        )
        if (count := math.prod(map(len, axes))) > _MAX_TRIALS:
            raise ElmanError(f"These lists make {count:,} runs, and the limit is {_MAX_TRIALS:,}.")
        tests = () if self.test_distances is None else _distances("test-distances", self.test_distances)
        batch = DEFAULT_BATCH if self.batch is None else self.batch
        shared = Options(
            layers=self.layers,
            steps=DEFAULT_STEPS if self.steps is None else self.steps,
            batch=batch,
            learning_rate=self.learning_rate,
            threads=self.threads,
            device=self.device,
        )
        if (floats := distances[-1] * max(sizes) * int(batch) * (shared.layers or 1)) > MAX_FLOATS:
            raise ElmanError(
                f"A batch at distance {distances[-1]:,} has {floats:,} outputs, and the limit is {MAX_FLOATS:,}. "
                "Lower --hidden, --batch or --distances."
            )
        return [
            Trial(
                task,
                cell,
                scheme,
                items,
                distance,
                tuple(tests),
                task.curriculum if self.curriculum is None else bool(self.curriculum),
                replace(shared, hidden=hidden, seed=seed),
            )
            for distance, (task, items), cell, scheme, hidden, seed in product(*axes)
        ]

    def rung_after(self, distance: int) -> int | None:
        ladder = LADDER if self.distances is None else ()
        return next((rung for rung in ladder if rung > distance), None)

    def _with_items(self, tasks: list[SyntheticTask]) -> list[tuple[SyntheticTask, int | None]]:
        if self.items is None:
            return [(task, task.default_items) for task in tasks]
        if not any(task.takes("items") for task in tasks):
            raise ElmanError(f"--items does not apply to {tasks[0].name}: its generator takes no `items`.")
        counts = whole_numbers("items", self.items, 1, _MAX_ITEMS)
        return [(task, items) for task in tasks for items in (counts if task.takes("items") else [None])]

    def _cells(self) -> list[Core]:
        cells = _named_apart("cell", map(find_cell, listed("cell", self.cell)))
        if self.positions is not None and all(cell.name != "transformer" for cell in cells):
            raise ElmanError("--positions applies only to --cell transformer.")
        if self.window is not None and not any(isinstance(cell, BaselineBackbone) for cell in cells):
            raise ElmanError("--window applies only to --cell transformer and --cell feedforward.")
        window = None if self.window is None else whole_number("window", self.window, 1, MAX_WINDOW)
        return [
            find_cell(configured(cell, self.positions if cell.name == "transformer" else None, window))
            for cell in cells
        ]

    def _schemes(self) -> list[str]:
        schemes = listed("initialize", self.initialize)
        if unknown := [scheme for scheme in schemes if scheme not in SCHEMES]:
            raise ElmanError(f"--initialize must be among {', '.join(SCHEMES)}, not {unknown[0]!r}.")
        return schemes


def _named_apart(name: str, found: Iterable[Named]) -> list[Named]:
    """Refuses two tasks or cells of one name, which the rows could not tell apart."""
    named: dict[str, Named] = {}
    for one in found:
        if named.setdefault(one.name, one) != one:
            raise ElmanError(f"Two values of --{name} are both called {one.name}. Rename one of them.")
    return list(named.values())


def _distances(name: str, given: Any) -> list[int]:
    return whole_numbers(name, given, 1, _MAX_DISTANCE)
