"""Measures what a trained model remembers of its input. See docs/memory.md."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from elman.options import check_whole
from elman.training.options import MAX_SEED

if TYPE_CHECKING:
    from elman.tasks.subject import Subject

MAX_WINDOW = 4096


def probe(
    task: str,
    make_subject: Callable[[], Subject],
    *,
    window: int | None = None,
    item: str | None = None,
    at: int | None = None,
    to: str | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Every probe's figures and the verdict, as plain data. `Model.probe` documents the options."""
    window = check_whole("window", window, 2, MAX_WINDOW)
    seed = check_whole("seed", seed, 0, MAX_SEED) or 0

    import torch

    from elman.analysis.probe.columns import measure_columns
    from elman.analysis.probe.gates import measure_gates, measure_units
    from elman.analysis.probe.gradient import measure_gradient
    from elman.analysis.probe.item import candidates, measure_item, most_important
    from elman.analysis.probe.recall import measure_recall
    from elman.analysis.probe.sampling import Sampler
    from elman.analysis.probe.use import measure_use
    from elman.analysis.probe.verdict import verdict

    with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng([]):
        subject = make_subject()
        sampler = Sampler(subject, seed, window, MAX_WINDOW)
        choices = candidates(sampler, item, at, to)  # first, since the user's choice can be refused
        gradient = measure_gradient(sampler)
        if gradient["explodes"]:  # further back, the other probes would overflow
            sampler.stop_at(max(2, gradient["window"]))
        use = measure_use(sampler, gradient["effective_context"] or gradient["window"])
        columns = measure_columns(sampler, use["needed"])
        perturbation = most_important(sampler, choices, use["context"], columns)
        reach = max(gradient["effective_context"] or 0, use["window"])
        result = {
            "task": task,
            "unit": subject.unit,
            "rows_a_step": subject.rows_a_step,
            "history": use["needed"] * subject.rows_a_step + subject.overlap,
            **gradient,
            "use": use,
            "columns": columns,
            "recall": measure_recall(sampler, reach),
            "item": measure_item(sampler, perturbation, reach),
            "gates": measure_gates(sampler),
            "units": measure_units(sampler, perturbation.index),
        }
    return {"verdict": "\n".join(verdict(result)), **result}
