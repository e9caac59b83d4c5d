"""A linear layer's cross-entropy and all its gradients, as one compiled pass that never holds all the logits."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from elman.compiler.autodiff import MATMUL_BACKWARD, Gradient
from elman.compiler.call import Call
from elman.compiler.graph import Builder, Node
from elman.compiler.kernel import Kernel
from elman.compiler.llvm.jit import host
from elman.compiler.planner import plan_gradient
from elman.compiler.sequences import Sequences
from elman.nn.native import new, uses_bfloat16, view
from elman.nn.pool import pool, threads


def loss_and_gradients(
    y: Tensor,
    weight: Tensor,
    bias: Tensor,
    own: Tensor | None,
    targets: Tensor,
    smoothing: float,
) -> tuple[Tensor, list[Tensor | None]]:
    """The loss summed over the rows of y [N, H], and the gradients of the first four arguments.

    `own` [N], if given, replaces the logit of each row's target.
    """
    (N, H), V = y.shape, len(weight)
    kernel, numbers = _compiled(H, V, own is not None, smoothing, uses_bfloat16())
    sequences = _runs(N, threads())
    inputs = {"y": y.contiguous(), "target": targets.float()[:, None]}
    outputs = {"y": new(y, y.shape)}
    if own is not None:
        inputs["own"], outputs["own"] = own.float()[:, None], y.new_empty(N, 1)
    weights, sums = (
        [weight.contiguous(), bias.contiguous(), numbers],
        [new(y, (V, H)), new(y, (V,)), new(y, (V,))],
    )

    call = Call(kernel, sequences, split=kernel.split(sequences, threads()), pool=pool())
    call.set_weight_rows(
        "weight", [*map(view, weights)], (("weight", 0, 0), ("bias", 1, 0), ("numbers", 2, 0))
    )
    call.set_weight_rows("gradient", [*map(view, sums)], (("weight", 0, 0), ("bias", 1, 0), ("losses", 2, 0)))
    call.set_data(
        {name: view(one) for name, one in inputs.items()},
        {name: view(one) for name, one in outputs.items()},
        {},
        {},
    )
    call.run()
    return sums[2].sum(), [outputs["y"], *sums[:2], None if own is None else outputs["own"][:, 0]]


@lru_cache(maxsize=16)
def _runs(rows: int, count: int) -> Sequences:
    """Rows cut into runs that the kernel takes for sequences."""
    lengths = np.array([(rows + count - 1 - at) // count for at in range(count)])
    return Sequences((rows,), lengths, lengths.cumsum() - lengths, np.arange(lengths[0]))


@lru_cache(maxsize=16)
def _compiled(H: int, V: int, has_own: bool, smoothing: float, bfloat16: bool) -> tuple[Kernel, Tensor]:
    builder = Builder()
    add, weight = builder.add, builder.leaf("weight", "weight", (V, H))
    bias, numbers, _ = (builder.leaf("weight", name, (V,)) for name in ("bias", "numbers", "losses"))
    logits = add("matmul", builder.leaf("input", "y", (H,)), weight) + bias
    is_target = numbers == builder.leaf("input", "target", ())
    if has_own:
        logits = add("where", is_target, builder.leaf("input", "own", ()), logits)
    shifted = logits - add("max", logits, attrs=(0,))
    powers = add("exp", shifted)
    total = powers.sum()
    wanted = is_target * (1 - smoothing) + smoothing / V if smoothing else is_target
    # Not a plain product, since a token that is ruled out has an infinite loss.
    losses = add("where", wanted, wanted * (add("log", total) - shifted), 0)
    errors, outputs = powers * (1 / total) - wanted, {}
    if has_own:
        outputs["own"] = builder.broadcast(add("where", is_target, errors, 0).sum(), (1,))
        errors = add("where", is_target, 0, errors)
    outputs["y"] = builder.insert(Node(MATMUL_BACKWARD, (errors.at, weight.at), shape=(H,)))
    sums = {"bias": errors.at, "losses": losses.at}
    gradient = Gradient(builder.finish({}, outputs), sums, {"weight": errors.at})
    key = repr(gradient)
    kernel = Kernel(plan_gradient(gradient, host().lanes), host(), key, bfloat16)
    return kernel, torch.arange(V, dtype=torch.float32, device="cpu")
