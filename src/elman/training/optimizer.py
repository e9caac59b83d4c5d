"""AdamW with gradient clipping."""

from __future__ import annotations

from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

MAX_GRADIENT_NORM = 1.0


class AdamW:
    """Calls torch's fused kernel directly.

    `torch.optim.AdamW` imports Dynamo, which takes seconds, and its Python is a tenth of a small model's step.
    """

    def __init__(self, network: nn.Module, weight_decay: float) -> None:
        self.state: dict[Tensor, dict[str, Tensor]] = {}  # as in torch.optim
        self._groups: dict[tuple[float, float], list[Tensor]] = defaultdict(list)
        embeddings = {module.weight for module in network.modules() if isinstance(module, nn.Embedding)}
        for name, weight in network.named_parameters():
            # Embeddings and heads feed nothing back, so they bear a higher learning rate than the backbone does.
            scale = 1.0 if "backbone" in name.split(".") else 2.0
            # An embedding's rare rows get too few gradients to stand up to decay.
            decays = weight.ndim > 1 and weight not in embeddings
            self._groups[scale, weight_decay / scale if decays else 0.0].append(weight)
        self._weights = [weight for group in self._groups.values() for weight in group]

    def zero_grad(self) -> None:
        for weight in self._weights:
            weight.grad = None

    def gradient_norm(self) -> float:
        gradients = [gradient.reshape(-1) for gradient in _gradients(self._weights)]
        # A dot product runs on all threads, and `vector_norm` on one.
        return torch.stack([one.dot(one) for one in gradients]).sum().item() ** 0.5 if gradients else 0.0

    @torch.no_grad()
    def step(self, learning_rate: float, norm: float) -> None:
        """Clips the gradients, and updates the weights that have one. `norm` is `gradient_norm()`."""
        if (excess := (norm + 1e-6) / MAX_GRADIENT_NORM) > 1:
            for gradient in _gradients(self._weights):
                gradient.div_(excess)
        for (scale, decay), group in self._groups.items():
            if not (weights := [weight for weight in group if weight.grad is not None]):
                continue
            states = [self.state.get(weight) or self._new_state(weight) for weight in weights]
            adamw(
                weights,
                _gradients(weights),
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                [state["step"] for state in states],
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.99,
                lr=learning_rate * scale,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )

    def _new_state(self, weight: Tensor) -> dict[str, Tensor]:
        step = torch.zeros((), dtype=torch.float32, device=weight.device)
        moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        self.state[weight] = {"step": step, **moments}
        return self.state[weight]


def _gradients(weights: list[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]
