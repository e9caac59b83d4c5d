"""AdamW with gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from elman.nn import internals

MAX_GRADIENT_NORM = 1.0
_ADAMW = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "amsgrad": False, "maximize": False}


class AdamW:
    """torch's fused AdamW, called directly: the class imports Dynamo, and its checks outlast a small update."""

    def __init__(self, network: nn.Module, weights: Mapping[str, Tensor], decay: float) -> None:
        self._weights = weights
        self.state = {
            name: {
                "step": weight.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
            for name, weight in weights.items()
        }
        embeddings = {module.weight for module in network.modules() if isinstance(module, nn.Embedding)}
        self._groups: dict[tuple[float, float], list[str]] = {}  # by their scale on the rate, and their decay
        for name, weight in weights.items():
            # Embeddings and heads feed nothing back, so they bear a higher rate than the backbone does.
            scale = 1.0 if "backbone" in name.split(".") else 2.0
            # An embedding's rare rows get too few gradients to stand up to decay.
            decays = weight.ndim > 1 and weight not in embeddings
            self._groups.setdefault((scale, decay / scale if decays else 0.0), []).append(name)

    def zero_grad(self) -> None:
        for weight in self._weights.values():
            weight.grad = None

    def gradient_norm(self) -> float:
        gradients = [weight.grad for weight in self._weights.values() if weight.grad is not None]
        if internals.FAULT or not gradients:
            return math.hypot(*(float(gradient.norm()) for gradient in gradients))
        return math.hypot(*torch.stack(torch._foreach_norm(gradients)).tolist())

    def step(self, learning_rate: float, norm: float) -> None:
        """Clips the gradients, whose `gradient_norm` is `norm`, and updates the weights that have one."""
        excess = (norm + 1e-6) / MAX_GRADIENT_NORM
        for (scale, decay), group in self._groups.items():
            gradients = {name: grad for name in group if (grad := self._weights[name].grad) is not None}
            if not gradients:
                continue
            steps, means, squares = (
                [self.state[name][key] for name in gradients] for key in ("step", "exp_avg", "exp_avg_sq")
            )
            weights = [self._weights[name] for name in gradients]
            settings: Any = _ADAMW | {"lr": learning_rate * scale, "weight_decay": decay}
            if internals.FAULT:  # torch's public function is slower
                with torch.no_grad():
                    clipped = [gradient / max(excess, 1) for gradient in gradients.values()]
                    adamw(weights, clipped, means, squares, [], steps, **settings)
                continue
            torch._foreach_add_(steps, 1)
            if excess > 1:
                torch._foreach_div_([*gradients.values()], excess)
            with torch.no_grad():
                torch._fused_adamw_(weights, [*gradients.values()], means, squares, [], steps, **settings)
