"""The one entry through which every layer runs a step over time."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from elman.nn import internals
from elman.nn.bridge import LIBRARY, RUN_SCHEMA, as_run, run_compiled
from elman.nn.gpu.route import run_on_gpu
from elman.nn.native import autocast_step, sequences_of
from elman.nn.parallel_scan import linear_form, run_scan
from elman.nn.paths import as_first_computed, fall_back, wants_reference, why_not_compiled
from elman.nn.reference import run_reference, with_folded_weights
from elman.nn.step import StepCall

_PLAIN = (Tensor, torch.nn.Parameter)


def recur(*arguments: Any) -> list[Tensor]:
    """Takes the fields of a `StepCall`, with the step as its text. Returns the outputs, then the final states."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return torch.ops.elman.recur(*arguments)
    run = as_run(*arguments)
    watched = internals.dispatch_modes() or not all(type(tensor) in _PLAIN for tensor in run.tensors)
    if internals.saved_tensor_hooks(False) is None:
        return _run(run, traced=bool(watched))
    with as_first_computed(run.step):
        return _run(run, traced=bool(watched))


def _run(run: StepCall, traced: bool) -> list[Tensor]:
    reason = why_not_compiled(run.tensors)
    if reason is None:
        run = with_folded_weights(run) if run.step.is_shaped else run
        if not run.inputs[0].is_cpu:
            return run_on_gpu(run, traced)
        step = autocast_step(run.step)
        return run_compiled(run if step is run.step else run._replace(step=step), traced)
    fall_back(reason)
    if _readable(run.lengths):
        _check_lengths(run, traced)
    if wants_reference() or isinstance(linear_form(run.step), str):
        return run_reference(run)
    return run_scan(run)


def _check_lengths(run: StepCall, traced: bool) -> None:
    if not traced:
        sequences_of(run)
    elif run.lengths is not None:
        within = (run.lengths >= 0) & (run.lengths <= run.inputs[0].shape[0 if run.time_major else 1])
        internals.assert_async(within.all(), "Expected lengths from 0 to the number of steps.")


def _readable(lengths: Tensor | None) -> bool:
    return lengths is None or not (lengths.is_meta or internals.is_wrapped(lengths))


# Tracers record this operator whole, so the time axis stays free. When it runs, it chooses a path as any call does.
LIBRARY.define(f"recur({RUN_SCHEMA}) -> Tensor[]")
for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
    LIBRARY.impl("recur", lambda *arguments: _run(as_run(*arguments), traced=True), key)
