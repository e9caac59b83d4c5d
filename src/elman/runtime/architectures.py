"""The two backbones that are not recurrent, as plain data: their sizes, and the weights that those imply."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

from elman.compiler.shapes import MAX_WIDTH
from elman.errors import ElmanError

POSITIONS = ("rotary", "sinusoidal", "learned")
MAX_WINDOW = 1 << 16
MAX_DEPTH = 256
MAX_WINDOWED = 1 << 28  # a transformer's window costs a stream memory, and its file nothing
Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True, kw_only=True)
class Design:
    """What the two have in common. Each step reads itself and the `window - 1` steps before it."""

    kind: ClassVar[str]
    input_size: int
    hidden_size: int
    layers: int
    window: int
    bidirectional: bool  # then it reads as many steps after it too

    def __post_init__(self) -> None:
        self._check(input_size=MAX_WIDTH, hidden_size=MAX_WIDTH, layers=MAX_DEPTH, window=MAX_WINDOW)

    @property
    def shapes(self) -> Shapes:
        raise NotImplementedError

    @property
    def state_shapes(self) -> dict[str, tuple[int, int]]:
        """The layers and the width of what a stream keeps, once its window is full."""
        raise NotImplementedError

    @property
    def state_size(self) -> int:
        return sum(math.prod(shape) for shape in self.state_shapes.values())

    @property
    def parameter_count(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    def _check(self, **limits: int) -> None:
        for name, limit in limits.items():
            value = getattr(self, name)
            if type(value) is not int or not 1 <= value <= limit:
                raise ElmanError(f"A {self.kind}'s {name} must be from 1 to {limit:,}, not {value!r:.40}.")


@dataclass(frozen=True, kw_only=True)
class TransformerDesign(Design):
    kind = "transformer"
    heads: int
    head_size: int
    inner_size: int  # of each block's MLP
    positions: str

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(heads=1024, head_size=1024, inner_size=MAX_WIDTH)
        if self.positions not in POSITIONS:
            raise ElmanError(f"Positions are one of {', '.join(POSITIONS)}, not {self.positions!r:.40}.")
        if self.head_size % 2:
            raise ElmanError(f"A transformer's head_size must be even, not {self.head_size}.")

    @property
    def shapes(self) -> Shapes:
        H, A = self.hidden_size, self.heads * self.head_size
        parts: Shapes = {"entry": (H, self.input_size), "norm": (H,)}
        for at in range(self.layers):
            block = {"attention_norm": (H,), "qkv": (3 * A, H), "mix": (H, A)}
            block |= {"inner_norm": (H,), "expand": (self.inner_size, H), "contract": (H, self.inner_size)}
            parts |= {f"blocks.{at}.{name}": shape for name, shape in block.items()}
        return _with_biases(parts) | (
            {"places.weight": (self.window, H)} if self.positions == "learned" else {}
        )

    @property
    def state_shapes(self) -> dict[str, tuple[int, int]]:
        cached = self.layers, (self.window - 1) * self.heads * self.head_size
        return {"keys": cached, "values": cached, "clock": (1, 1)}


@dataclass(frozen=True, kw_only=True)
class FeedforwardDesign(Design):
    kind = "feedforward"

    @property
    def span(self) -> int:
        """The steps that are joined."""
        return 2 * self.window - 1 if self.bidirectional else self.window

    @property
    def shapes(self) -> Shapes:
        H = self.hidden_size
        parts: Shapes = {"wide": (H, self.input_size, self.span)}
        return _with_biases(parts | {f"deep.{at}": (H, H) for at in range(self.layers - 1)})

    @property
    def state_shapes(self) -> dict[str, tuple[int, int]]:
        return {"window": (1, (self.window - 1) * self.input_size)}


DESIGNS: dict[str, type[Design]] = {design.kind: design for design in (TransformerDesign, FeedforwardDesign)}


def check_windows(*designs: Design) -> None:
    if (kept := sum(design.state_size for design in designs)) > MAX_WINDOWED:
        raise ElmanError(
            f"A model's windows may hold {MAX_WINDOWED:,} numbers, and this one's hold {kept:,}. "
            "Use a shorter --window."
        )


def _with_biases(parts: Shapes) -> Shapes:
    weights = {f"{name}.weight": shape for name, shape in parts.items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in parts.items()}
