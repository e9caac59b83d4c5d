"""Networks with different initialisations, trained side by side and averaged: still one module, and one model file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from torch import Tensor, nn

Member = TypeVar("Member", bound=nn.Module)


class Ensemble(nn.Module, Generic[Member]):
    """The mean of its members' outputs, which should be numbers or probabilities, and not logits."""

    def __init__(self, members: list[Member]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, *inputs: Any) -> Tensor:
        return mean([member(*inputs) for member in self.members])


def build_ensemble(build: Callable[[], Member], count: int) -> Member | Ensemble[Member]:
    """`count` networks from `build`. A single one comes as it is, so that its weights keep their names."""
    return build() if count == 1 else Ensemble([build() for _ in range(count)])


def members(network: Member | Ensemble[Member]) -> list[Member]:
    """Train each on its own loss: with one loss on their mean, they would learn to cancel one another's errors.

    loss = mean([cross_entropy(member.logits(x), y) for member in members(network)])
    """
    return cast(list[Member], list(network.members) if isinstance(network, Ensemble) else [network])


def mean(tensors: list[Tensor]) -> Tensor:
    return sum(tensors[1:], tensors[0]) / len(tensors) if len(tensors) > 1 else tensors[0]
