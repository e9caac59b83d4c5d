"""A model and its data as the memory probes see them. Each task subclasses `Subject` in its probing.py."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from elman.data.ragged import Places, Ragged
from elman.data.tokenizers import Words
from elman.data.vocabulary import Vocabulary
from elman.errors import ElmanError
from elman.models.restore import LayerList
from elman.runtime.memory_budget import check_memory
from elman.runtime.network import Array, Network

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
    """A task overrides the attributes that differ, and gives its targets to `use_targets`.

    `steps` holds all the sequences end to end: token ids, described by `tokens`, or rows, described by `columns`.
    """

    rows_a_step = 1
    overlap = 0  # how many earlier rows or tokens each step's features also encode
    loss_name = ""  # without one, the loss is the squared distance from the output with the whole window
    output_name = "the output"
    outputs_logits = False
    gives_probabilities = False  # whose logarithms are then the outputs
    scale = torch.ones(())
    lookahead = 0  # how many later steps the model reads before it predicts
    prefix = 0  # leading steps of each sequence that are no tokens or rows, such as a caption's image
    tokens: Tokens | None = None
    columns: dict[str, list[int]]  # each input column's features
    network: nn.Module  # holds the layers whose memory is measured
    scored: Places  # the indices of the steps that have a target
    observed: Places  # the steps of each sequence that are the user's data; a forecast's future follows

    def __init__(self, network: Network, steps: Ragged) -> None:
        """The network's head, which has no state, runs only at the steps that need it."""
        if not network.cells and not network.baselines:
            raise ElmanError("This model has no recurrent layer, so it has no memory to probe.")
        body, head = network.split()
        count = min(_MIN_STEPS_IN_MEMORY, 16 * len(steps.values))
        check_memory(count * sum(body.widths[1:]), count, "It is too wide to probe.")
        self.network = LayerList(body.layers).requires_grad_(False)
        self._head = head and LayerList(head.layers).requires_grad_(False)
        self.head_cost: float = head.parameter_count if head else 0  # the multiply-adds of one prediction
        self.unit = "row" if self.rows_a_step == 1 else "step"  # what the verdict calls a step
        self.steps, self.columns = steps, {}
        self.scored, self.observed = np.arange(len(steps.values)), steps.lengths

    def use_targets(self, targets: np.ndarray, scale: Any = 1.0) -> None:
        """Score each step against its class, or its row of numbers in units of `scale`. -1 and NaN mean none."""
        self.targets, self.scale = torch.as_tensor(targets), torch.as_tensor(scale, dtype=torch.float32)
        self.scored = np.flatnonzero(targets >= 0 if targets.ndim == 1 else np.isfinite(targets).any(1))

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
        return self.network(torch.as_tensor(values, dtype=torch.float32), None, batch.lengths)[0]

    def head(self, y: Tensor) -> Tensor:
        return self._head(y)[0] if self._head else y

    def outputs(self, y: Tensor) -> Tensor:
        """What `output_name` names, from the network's output."""
        y = self.head(y)
        return y.clamp(min=1e-30).log() if self.gives_probabilities else y / self.scale

    def loss(self, y: Tensor, batch: WindowBatch) -> Tensor:
        """The loss [B] of each row's scored step: cross-entropy for a class, and else the mean square error."""
        outputs, targets = self.outputs(batch.at_query(y)), self.targets[batch.scored]
        if not targets.is_floating_point():
            return nn.functional.cross_entropy(outputs, targets.long(), reduction="none")
        errors = (outputs - (targets / self.scale).nan_to_num()) * targets.isfinite()
        return errors.square().sum(1) / targets.isfinite().sum(1)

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
