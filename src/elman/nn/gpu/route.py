"""Brings any call on a GPU into the form that the Triton passes take."""

from __future__ import annotations

import torch
from torch import Tensor

from elman.nn.batch import packed_mask
from elman.nn.bridge import run_compiled
from elman.nn.gpu.precision import wanted_precision
from elman.nn.native import sequences_of
from elman.nn.reference import run_reference
from elman.nn.step import StepCall, with_precision


def run_on_gpu(run: StepCall, traced: bool) -> list[Tensor]:
    x = run.inputs[0]
    if not x.numel():
        if not traced:
            sequences_of(run)
        return run_reference(run)  # it has no step to take
    run = run._replace(step=with_precision(run.step, wanted_precision(x)))
    if x.dtype == torch.float32:
        return _run(run, traced)
    return [y.to(x.dtype) for y in _run(run.with_tensors([tensor.float() for tensor in run.tensors]), traced)]


def _run(run: StepCall, traced: bool) -> list[Tensor]:
    if run.batch_sizes is None:
        return run_compiled(run, traced)
    if not traced:
        sequences_of(run)
    real = packed_mask(run.batch_sizes, run.states[0].shape[0])
    places = real.flatten().nonzero()[:, 0].to(run.inputs[0].device)
    inputs = [
        x.new_zeros(real.numel(), x.shape[-1]).index_copy(0, places, x).unflatten(0, real.shape)
        for x in run.inputs
    ]
    padded = run._replace(inputs=inputs, lengths=real.sum(0), batch_sizes=None, time_major=True)
    results, outputs = run_compiled(padded, traced), len(run.step.outputs)
    return [y.flatten(0, 1).index_select(0, places) for y in results[:outputs]] + results[outputs:]
