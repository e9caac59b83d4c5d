"""AdamW with gradient clipping."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

MAX_GRADIENT_NORM = 1.0


class AdamW:
    """torch's fused AdamW, through its functional form: the class imports Dynamo, which takes seconds."""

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
        return nn.utils.get_total_norm(self._gradients()).item()

    @torch.no_grad()
    def step(self, learning_rate: float, norm: float) -> None:
        """Clips the gradients, whose `gradient_norm` is `norm`, and updates the weights that have one."""
        if (excess := (norm + 1e-6) / MAX_GRADIENT_NORM) > 1:
            for gradient in self._gradients():
                gradient.div_(excess)
        for (scale, decay), group in self._groups.items():
            gradients = {name: grad for name in group if (grad := self._weights[name].grad) is not None}
            adamw(
                params=[self._weights[name] for name in gradients],
                grads=[*gradients.values()],
                exp_avgs=[self.state[name]["exp_avg"] for name in gradients],
                exp_avg_sqs=[self.state[name]["exp_avg_sq"] for name in gradients],
                max_exp_avg_sqs=[],
                state_steps=[self.state[name]["step"] for name in gradients],
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.99,
                lr=learning_rate * scale,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )

    def _gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self._weights.values() if weight.grad is not None]
