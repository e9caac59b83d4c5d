"""Which backbones take part and with what options, checked before anything slow happens."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from elman.analysis.arguments import listed, weight_count, whole_numbers
from elman.compiler.trace import Cell
from elman.errors import CellError, ElmanError
from elman.models.config import BASELINE_BACKBONES, BaselineBackbone, Core, find_cell
from elman.options import check_whole
from elman.tasks import find_task
from elman.training.options import Options

LENGTHS = (64, 256, 1024, 4096)
_MAX_LENGTH = 16_384
_MAX_COUNT = 8  # backbones, or lengths
_TRIAL_SIZE = 64
_MAX_PARAMETERS = 10**10


@dataclass(frozen=True)
class Candidate:
    name: str
    task: str
    cell: Core
    options: dict[str, Any]  # for `train`, the cell among them

    def settings(self, **changes: Any) -> Options:
        return find_task(self.task).training_options.from_keywords(self.task, self.options | changes)


def read_candidates(task: str, choices: Any, options: dict[str, Any]) -> list[Candidate]:
    kind = find_task(task).training_options
    if choices is None:
        choices = [kind.cell or Options.cell, *BASELINE_BACKBONES]
    cells = list(dict.fromkeys(map(find_cell, listed("cell", choices))))
    if not 2 <= len(cells) <= _MAX_COUNT:
        raise ElmanError(
            f"--cell takes 2 to {_MAX_COUNT} different backbones, as in --cell lstm,transformer, not {len(cells)}."
        )
    if options.get("init") is not None:
        raise ElmanError("--init fixes a model's backbone, so there would be nothing to compare.")

    # An option that suits only some of them goes to those. If it suits none, the first says why.
    suited = {
        "positions": [isinstance(cell, BaselineBackbone) and cell.name == "transformer" for cell in cells],
        "window": [isinstance(cell, BaselineBackbone) or kind.has_window() for cell in cells],
        "weight_drop": [_has_recurrent_matrices(cell) for cell in cells],
    }
    candidates, seen = [], Counter[str]()
    for at, cell in enumerate(cells):
        unsuited = [name for name, suits in suited.items() if any(suits) and not suits[at]]
        own = {name: value for name, value in options.items() if name not in unsuited}
        cell = find_cell(kind.from_keywords(task, own | {"cell": cell}).cell)
        seen[cell.name] += 1
        name = cell.name if seen[cell.name] == 1 else f"{cell.name} {seen[cell.name]}"
        candidates.append(Candidate(name, task, cell, own | {"cell": cell}))
    return candidates


def _has_recurrent_matrices(cell: Core) -> bool:
    try:
        return isinstance(cell, Cell) and any(cell.sized(_TRIAL_SIZE, _TRIAL_SIZE).recurrent_weights())
    except CellError:  # it takes only other sizes, at which training will check
        return True


def read_lengths(given: Any) -> list[int]:
    lengths = whole_numbers("lengths", LENGTHS if given is None else given, 1, _MAX_LENGTH)
    if len(lengths) > _MAX_COUNT:
        raise ElmanError(f"--lengths takes at most {_MAX_COUNT} values, not {len(lengths):,}.")
    return sorted(lengths)


def read_parameters(given: int | str | None, settings: Options) -> int | None:
    if given is None:
        return None
    if settings.hidden:
        raise ElmanError("Give only one of --hidden and --parameters.")
    return check_whole("parameters", weight_count("parameters", given), 1, _MAX_PARAMETERS)
