"""A run as plain numbers and arrays, and back."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from elman.errors import ElmanError
from elman.runtime.json_values import typed
from elman.runtime.serialize import Arrays
from elman.training.ranks import ranks
from elman.training.run import Run, Tally


def start_together(run: Run) -> None:
    """Gives every process the first one's weights, and dropout masks of its own."""
    if ranks().count > 1:
        network = run.job.network
        network.load_state_dict(_tensors("", ranks().first(_arrays("", network.state_dict()))))
        torch.manual_seed(int(torch.randint(2**62, ())) + ranks().rank)


def take(run: Run) -> tuple[dict[str, Any], Arrays]:
    """Every process takes part. The arrays share the run's memory, so write them before the next step."""
    arrays = _arrays("weights.", run.job.network.state_dict())
    arrays |= _arrays("best.", run.best_weights) | _arrays("average.", run.average)
    for name, weight in run.weights.items():
        arrays |= _arrays(f"optimizer.{name}/", run.optimizer.state.get(weight, {}))
    own = _arrays("state.", run.state or {}) | _arrays("random.", _random_states(run.device))
    for rank, theirs in enumerate(ranks().each(own)):
        arrays |= {f"rank{rank}.{name}": array for name, array in theirs.items()}
    return asdict(run.tally), arrays


def restore(run: Run, numbers: dict[str, Any], arrays: Arrays) -> None:
    device, own = run.device, f"rank{ranks().rank}."
    try:
        run.tally = tally = typed(numbers, Tally)
        seconds = tally.seconds + tally.check_seconds
        if not (tally.steps >= 0 and 0 <= tally.spent < 1e9 and 0 <= seconds < 1e12):
            raise ValueError("Its step or its time is out of range.")
        run.best_weights = _tensors("best.", arrays, device)
        if run.best_weights:  # they are tried now, and not only when the run ends
            run.job.network.load_state_dict(run.best_weights)
        run.job.network.load_state_dict(_tensors("weights.", arrays))
        for name, mean in run.average.items():
            mean.copy_(torch.tensor(arrays["average." + name]))
        for name, weight in run.weights.items():
            moments = _tensors(f"optimizer.{name}/", arrays, device)
            # The fused step is native code, and trusts these shapes.
            wanted = {"step": (), "exp_avg": weight.shape, "exp_avg_sq": weight.shape}
            if moments and {key: one.shape for key, one in moments.items()} != wanted:
                raise ValueError(f"The optimiser's state does not fit {name}.")
            run.optimizer.state[weight] = {key: one.to(weight.dtype) for key, one in moments.items()}
        run.state = _tensors(own + "state.", arrays, device) or None
        random = _tensors(own + "random.", arrays)
        torch.set_rng_state(random["cpu"])
        if device.type != "cpu" and device.type in random:
            torch.get_device_module(device).set_rng_state(random[device.type])
    except (RuntimeError, KeyError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise ElmanError(
            f"The checkpoint does not fit the network that this command builds ({reason}). "
            "If the cell's source has changed, put it back; or leave out --resume to start again."
        ) from error


def _random_states(device: torch.device) -> dict[str, Tensor]:
    others = {} if device.type == "cpu" else {device.type: torch.get_device_module(device).get_rng_state()}
    return {"cpu": torch.get_rng_state()} | others


def _arrays(prefix: str, tensors: dict[str, Tensor]) -> Arrays:
    # NumPy has no bfloat16, and float32 holds it exactly.
    plain = {name: one.float() if one.dtype == torch.bfloat16 else one for name, one in tensors.items()}
    return {prefix + name: one.numpy(force=True) for name, one in plain.items()}


def _tensors(prefix: str, arrays: Arrays, device: torch.device | None = None) -> dict[str, Tensor]:
    names = sorted(name for name in arrays if name.startswith(prefix))
    return {name.removeprefix(prefix): torch.tensor(arrays[name], device=device) for name in names}
