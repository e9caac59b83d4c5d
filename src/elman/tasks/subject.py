"""A model and its data as the memory probes see them. Each task makes one in its `probing.subject`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from elman.data.ragged import Places, Ragged
from elman.data.tokenizers import Words
from elman.data.vocabulary import Vocabulary
from elman.errors import ElmanError
from elman.models.restore import Chain
from elman.runtime.memory_budget import check_room
from elman.runtime.stack import Array, LinearLayer, Stack

_STEPS_IN_HAND = 4096  # fewer than a probe holds at once, with what it computes from them


class Tokens(NamedTuple):
    """What a sequence's numbers stand for. Several may have one name."""

    names: Sequence[str]
    vectors: Array  # [V, D], as the network reads them
    split: Callable[[str], Sequence[str]]  # a user's text as names
    gap: str = ""  # between two names in running text


@dataclass(frozen=True, eq=False)
class WindowBatch:
    """Stretches of the sequences, side by side. Each is read from an empty state."""

    places: Places  # [B, T] among all the steps; past its length a row repeats its last
    lengths: Places
    now: Places  # [B] the step of each row whose answer counts

    @property
    def asked(self) -> Places:
        return self.places[np.arange(len(self.now)), self.now]

    @property
    def real(self) -> np.ndarray:
        return np.arange(self.places.shape[1]) < self.lengths[:, None]

    def at_now(self, y: Tensor) -> Tensor:
        return y[np.arange(len(self.now)), self.now]

    def take(self, rows: slice) -> WindowBatch:
        return WindowBatch(self.places[rows, : self.lengths[rows].max()], self.lengths[rows], self.now[rows])


class Subject:
    """A task sets what differs from this, and gives `loss` if its model was trained for one.

    `steps` holds token numbers, which `tokens` explains, or rows, whose `columns` are named.
    """

    rows_a_step = 1
    loss_name = ""  # without one, a loss is the distance from what the model gives with the whole window
    output_name = "the output"
    gives_scores = False  # whether a softmax makes probabilities of `outputs`
    ahead = 0  # how many later steps the model reads before it answers
    lead = 0  # steps at the start of each sequence that no read-out is asked to recover
    tokens: Tokens | None = None
    columns: dict[str, list[int]]
    network: nn.Module  # what holds the layers whose memory is measured
    asked: Places  # the steps at which an answer can be scored
    given: Places  # how many of each sequence's steps, from its start, are the user's data

    def __init__(self, stack: Stack, steps: Ragged) -> None:
        """The stack's linear layers after the last with a memory become `head`, which runs only where needed."""
        holding = [at for at, layer in enumerate(stack.layers) if not isinstance(layer, LinearLayer)]
        if not holding:
            raise ElmanError("This model has only linear layers, so it has no memory to probe.")
        body, rest = stack.layers[: holding[-1] + 1], stack.layers[holding[-1] + 1 :]
        held = min(_STEPS_IN_HAND, 16 * len(steps.values))
        check_room(held * sum(layer.output_size for layer in body), held, "It is too wide to probe.")
        self.network = Chain(body).requires_grad_(False)
        self.head = nn.Sequential(*Chain(rest).layers if rest else ()).requires_grad_(False)
        # What one answer costs beyond the network, in weights passed through.
        self.answer_work: float = sum(weight.numel() for weight in self.head.parameters())
        self.unit = "row" if self.rows_a_step == 1 else "step"  # what the verdict calls a step
        self.steps, self.scaler, self.columns = steps, stack.scaler, {}
        self.asked, self.given = np.arange(len(steps.values)), steps.lengths

    def use_vocabulary(
        self, vocabulary: Vocabulary, vectors: Array, split: Callable[[str], Sequence[str]]
    ) -> None:
        gap = " " if isinstance(vocabulary.tokenizer, Words) else ""
        self.tokens = Tokens(vocabulary.tokens, vectors, split, gap)
        self.unit = vocabulary.tokenizer.unit

    def read(self, cut: WindowBatch) -> Tensor:
        """[B, T, H], from the cut's steps."""
        return self.run(self.steps.values[cut.places], cut)

    def run(self, values: np.ndarray, cut: WindowBatch) -> Tensor:
        """[B, T, H], from these values in place of the cut's own."""
        if self.tokens:
            values = self.tokens.vectors[values]
        elif self.scaler:
            values = (values - self.scaler.mean) / self.scaler.scale
        return self.network(torch.as_tensor(values, dtype=torch.float32), None, cut.lengths)[0]

    def outputs(self, y: Tensor) -> Tensor:
        """What a user sees of each step."""
        return self.head(y)

    def loss(self, y: Tensor, cut: WindowBatch) -> Tensor:
        """[B], of the answers at `cut.now`."""
        raise NotImplementedError

    def keeping(self, cut: WindowBatch, count: int) -> tuple[Subject, WindowBatch]:
        """The same questions, for a model that is given only the last `count` steps up to each."""
        return self, self.cut(cut.asked, count - 1)

    def cut(self, asked: Places, back: int, ahead: int | None = None) -> WindowBatch:
        """Up to so many steps before and after each place, within its sequence."""
        now = np.minimum(self.history(asked), back)
        owners = self.sequence_of(asked)
        left = self.steps.starts[owners] + self.steps.lengths[owners] - 1 - asked
        lengths = now + 1 + np.minimum(left, self.ahead if ahead is None else ahead)
        places = (asked - now)[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        return WindowBatch(places, lengths, now)

    def sequence_of(self, places: Places) -> Places:
        return np.searchsorted(self.steps.starts, places, "right") - 1

    def history(self, places: Places) -> Places:
        """How many steps of its sequence come before each place."""
        return places - self.steps.starts[self.sequence_of(places)]

    def room(self, places: Places) -> Places:
        """How many of the user's steps follow each place in its sequence."""
        return self.given[self.sequence_of(places)] - 1 - self.history(places)
