"""A model and its data as the memory probes see them. Each task subclasses `Subject` in its probing.py."""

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
from elman.runtime.memory_budget import check_memory
from elman.runtime.stack import Array, LinearLayer, Stack

_MIN_STEPS_IN_MEMORY = 4096  # a lower bound on the activations that a probe holds at once


class Tokens(NamedTuple):
    """What a sequence's token ids stand for. Several ids may share a name."""

    names: Sequence[str]
    embedding: Array  # [V, D]
    split: Callable[[str], Sequence[str]]  # tokenizes a user's text into names
    separator: str = ""  # between two names in running text


@dataclass(frozen=True, eq=False)
class WindowBatch:
    """A batch of windows on the sequences. Each is run from an empty state, and has one step that is scored."""

    indices: Places  # [B, T] into `Subject.steps`; a row is padded with its last index
    lengths: Places  # [B]
    query: Places  # [B] the position of the scored step in each row

    @property
    def scored(self) -> Places:
        """[B] the scored steps, as indices into `Subject.steps`."""
        return self.indices[np.arange(len(self.query)), self.query]

    @property
    def mask(self) -> np.ndarray:
        """[B, T] false at the padding."""
        return np.arange(self.indices.shape[1]) < self.lengths[:, None]

    def at_query(self, y: Tensor) -> Tensor:
        return y[np.arange(len(self.query)), self.query]

    def take(self, rows: slice) -> WindowBatch:
        lengths = self.lengths[rows]
        return WindowBatch(self.indices[rows, : lengths.max()], lengths, self.query[rows])


class Subject:
    """A task overrides the attributes that differ, and `loss` if its model was trained on one.

    `steps` holds all the sequences end to end: token ids, described by `tokens`, or rows, described by `columns`.
    """

    rows_a_step = 1
    overlap = 0  # how many earlier rows or tokens each step's features also encode
    loss_name = ""  # without one, the loss is the squared distance from the output with the whole window
    output_name = "the output"
    outputs_logits = False
    lookahead = 0  # how many later steps the model reads before it predicts
    prefix = 0  # leading steps of each sequence that are no tokens or rows, such as a caption's image
    tokens: Tokens | None = None
    columns: dict[str, list[int]]  # each input column's features
    network: nn.Module  # holds the layers whose memory is measured
    scored: Places  # the indices of the steps that have a target
    observed: (
        Places  # for each sequence, how many of its steps are the user's data; a forecast's future follows
    )

    def __init__(self, stack: Stack, steps: Ragged) -> None:
        """The stack's trailing linear layers become `head`, which runs only at the steps that need it."""
        with_memory = [at for at, layer in enumerate(stack.layers) if not isinstance(layer, LinearLayer)]
        if not with_memory:
            raise ElmanError("This model has only linear layers, so it has no memory to probe.")
        body, rest = stack.layers[: with_memory[-1] + 1], stack.layers[with_memory[-1] + 1 :]
        count = min(_MIN_STEPS_IN_MEMORY, 16 * len(steps.values))
        check_memory(count * sum(layer.output_size for layer in body), count, "It is too wide to probe.")
        self.network = Chain(body).requires_grad_(False)
        self.head = nn.Sequential(*Chain(rest).layers if rest else ()).requires_grad_(False)
        # The multiply-adds that one prediction takes after `network`.
        self.head_cost: float = sum(weight.numel() for weight in self.head.parameters())
        self.unit = "row" if self.rows_a_step == 1 else "step"  # what the verdict calls a step
        self.steps, self.scaler, self.columns = steps, stack.scaler, {}
        self.scored, self.observed = np.arange(len(steps.values)), steps.lengths

    def use_vocabulary(
        self, vocabulary: Vocabulary, embedding: Array, split: Callable[[str], Sequence[str]]
    ) -> None:
        separator = " " if isinstance(vocabulary.tokenizer, Words) else ""
        self.tokens = Tokens(vocabulary.tokens, embedding, split, separator)
        self.unit = vocabulary.tokenizer.unit

    def read(self, batch: WindowBatch) -> Tensor:
        """The network's output [B, T, H] on the batch."""
        return self.run(self.steps.values[batch.indices], batch)

    def run(self, values: np.ndarray, batch: WindowBatch) -> Tensor:
        """The network's output [B, T, H] on these inputs, in place of the batch's own."""
        if self.tokens:
            values = self.tokens.embedding[values]
        elif self.scaler:
            values = (values - self.scaler.mean) / self.scaler.scale
        return self.network(torch.as_tensor(values, dtype=torch.float32), None, batch.lengths)[0]

    def outputs(self, y: Tensor) -> Tensor:
        """What `output_name` names, from the network's output."""
        return self.head(y)

    def loss(self, y: Tensor, batch: WindowBatch) -> Tensor:
        """The loss [B] of each row's scored step."""
        raise NotImplementedError

    def truncated(self, batch: WindowBatch, count: int) -> tuple[Subject, WindowBatch]:
        """A subject and a batch that score the same steps, given only the last `count` inputs up to each."""
        return self, self.batch(batch.scored, count - 1)

    def batch(self, scored: Places, back: int, lookahead: int | None = None) -> WindowBatch:
        """A window for each index: up to `back` steps before it and `lookahead` after it, within its sequence."""
        query = np.minimum(self.steps_before(scored), back)
        sequences = self.sequence_of(scored)
        left = self.steps.starts[sequences] + self.steps.lengths[sequences] - 1 - scored
        lengths = query + 1 + np.minimum(left, self.lookahead if lookahead is None else lookahead)
        indices = (scored - query)[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        return WindowBatch(indices, lengths, query)

    def sequence_of(self, indices: Places) -> Places:
        return np.searchsorted(self.steps.starts, indices, "right") - 1

    def steps_before(self, indices: Places) -> Places:
        """How many steps precede each index in its sequence."""
        return indices - self.steps.starts[self.sequence_of(indices)]

    def steps_after(self, indices: Places) -> Places:
        """How many observed steps follow each index in its sequence."""
        return self.observed[self.sequence_of(indices)] - 1 - self.steps_before(indices)
