"""What `--cell` names, and a backbone's size and regularisation, as plain data. It imports no torch."""

from __future__ import annotations

import math
import runpy
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from elman.compiler.graph import Graph
from elman.compiler.trace import Cell
from elman.errors import CellError, ElmanError
from elman.runtime.architectures import MAX_WINDOW, POSITIONS, Design, FeedforwardDesign, TransformerDesign

# How a decoder reads the encoder. Its summary always sets the first state; "step" adds it to every input too.
CONDITIONS = ("init", "step", "attend")
MAX_DECODER_LAYERS = 12  # each is a network of its own in the model file


@dataclass(frozen=True)
class BackboneConfig:
    hidden: int
    layers: int
    dropout: float = 0.0  # on each layer's output
    weight_drop: float = 0.0  # on the recurrent matrices, if the cell has any


_HEAD_SIZE = 32
_TRIAL_SIZE = 64


@dataclass(frozen=True)
class BackboneDefaults:
    """How a backbone departs from a task's defaults, which were tuned for classic cells. Users' options come first."""

    window: int | None = None  # the steps that it sees
    layers: int = 1  # the fewest that it does well with
    rate_scale: float = 1.0  # on the task's usual learning rate
    head_width: int = 0  # of a whole head, where it has heads


_MIXING_LAYERS = BackboneDefaults(layers=2, rate_scale=0.5, head_width=64)
BASELINE_BACKBONES = {"transformer": BackboneDefaults(64, 2, 0.5), "feedforward": BackboneDefaults(8, 2)}


@dataclass(frozen=True)
class BaselineBackbone:
    """A transformer or a feed-forward backbone, before it has sizes. It goes wherever a cell does.

    backbone = build_backbone(BaselineBackbone("transformer", window=500), 16, config)
    """

    name: str
    positions: str | None = None
    window: int | None = None

    def __post_init__(self) -> None:
        if self.name not in BASELINE_BACKBONES:
            raise ElmanError(f"A baseline backbone is {' or '.join(BASELINE_BACKBONES)}, not {self.name!r}.")
        if self.positions is not None and self.name != "transformer":
            raise _no_positions()
        if self.positions not in (None, *POSITIONS):
            raise ElmanError(f"--positions must be one of {', '.join(POSITIONS)}, not {self.positions!r}.")
        if self.window is not None and not 1 <= self.window <= MAX_WINDOW:
            raise ElmanError(
                f"A {self.name}'s --window must be from 1 to {MAX_WINDOW:,}, not {self.window:,}."
            )

    @classmethod
    def of(cls, design: Design) -> BaselineBackbone:
        return cls(design.kind, getattr(design, "positions", None), design.window)

    def design(self, input_size: int, shape: BackboneConfig, bidirectional: bool = False) -> Design:
        hidden = int(shape.hidden)
        sizes: dict[str, Any] = {
            "input_size": int(input_size),
            "hidden_size": hidden,
            "layers": int(shape.layers),
            "window": int(self.window or BASELINE_BACKBONES[self.name].window or 1),
            "bidirectional": bidirectional,
        }
        if self.name == "feedforward":
            return FeedforwardDesign(**sizes)
        # The heads need not add up to the hidden size exactly, so that any size will do.
        heads = max(2, round(hidden / _HEAD_SIZE))
        return TransformerDesign(
            **sizes,
            heads=heads,
            head_size=2 * math.ceil(hidden / heads / 2),
            inner_size=4 * hidden,
            positions=self.positions or POSITIONS[0],
        )


Core = Cell | BaselineBackbone  # what a backbone is built from


def backbone_defaults(cell: Core) -> BackboneDefaults:
    if isinstance(cell, BaselineBackbone):
        return BASELINE_BACKBONES[cell.name]
    with suppress(CellError):  # the run's own sizes will show what is wrong, if anything is
        if is_mixing_layer(saved_graph(cell) or cell.sized(_TRIAL_SIZE, _TRIAL_SIZE)):
            return _MIXING_LAYERS
    return BackboneDefaults()


def is_mixing_layer(graph: Graph) -> bool:
    """Whether the step's output is none of its states, as in Mamba and unlike in an LSTM."""
    return graph.outputs["y"] not in graph.updates.values()


def saved_graph(cell: Core) -> Graph | None:
    """The first layer's graph, if the cell came from a model file and so has fixed sizes."""
    return cell.source[0] if isinstance(cell, Cell) and isinstance(cell.source, tuple) else None


def spanning(cell: Core, steps: int) -> Core:
    """For sequences of a known length: a baseline backbone whose window holds a whole one. A cell needs none."""
    return replace(cell, window=steps) if isinstance(cell, BaselineBackbone) else cell


def configured(choice: str | Core, positions: str | None = None, window: int | None = None) -> str | Core:
    """A baseline backbone with these options. Any other choice of `--cell` comes back as it is."""
    baseline = (
        BaselineBackbone(choice) if isinstance(choice, str) and choice in BASELINE_BACKBONES else choice
    )
    if isinstance(baseline, BaselineBackbone):
        return BaselineBackbone(
            baseline.name, baseline.positions if positions is None else positions, window or baseline.window
        )
    if positions is not None:
        raise _no_positions()
    return choice


def _no_positions() -> ElmanError:
    return ElmanError(
        "--positions applies only to --cell transformer. The other backbones need no position embedding."
    )


def find_cell(choice: str | Core) -> Core:
    """A built-in cell or a baseline backbone by name, or the cell NAME in a Python file, given as FILE.py:NAME."""
    if isinstance(choice, Cell | BaselineBackbone):
        return choice
    if not isinstance(choice, str):
        raise ElmanError(f"A cell is a name or a function decorated with @elman.cell, not {choice!r}.")
    from elman.cells import BUILT_IN  # tracing them would slow the start of every command

    if choice in BUILT_IN:
        return BUILT_IN[choice]
    if choice in BASELINE_BACKBONES:
        return BaselineBackbone(choice)
    file, _, name = choice.rpartition(":")
    if not file.endswith(".py"):
        names = ", ".join([*BUILT_IN, *BASELINE_BACKBONES])
        raise ElmanError(f"--cell must be one of {names}, or FILE.py:NAME, not {choice!r}.")
    defined = run_file(file)
    cells = {key: value for key, value in defined.items() if isinstance(value, Cell)}
    if name in defined and name not in cells:
        from elman.nn.scan_graph import module_cell  # imports torch

        if found := module_cell(name, defined[name], partial(_defined_in, str(Path(file).resolve()), name)):
            return found
    if name not in cells:
        raise ElmanError(
            f"{file} has no cell named {name!r} (it has {', '.join(cells) or 'none'}). "
            "A cell is a function decorated with @elman.cell, or a torch module's class that takes "
            "(input_size, hidden_size)."
        )
    return cells[name]


def _defined_in(file: str, name: str) -> object:
    return run_file(file)[name]


def run_file(file: str, flag: str = "--cell") -> dict[str, object]:
    """What a user's Python file defines."""
    if not Path(file).is_file():
        raise ElmanError(f"{flag} names the file {file}, which does not exist.")
    folder = str(Path(file).resolve().parent)
    sys.path.insert(0, folder)  # as `python FILE` does, so that it can import the files beside it
    try:
        return runpy.run_path(file)
    except CellError:
        raise
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        place = f"{file}, line {lines[-1]}" if lines else file
        raise CellError(f"{place}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
