"""Which columns the predictions use, and from how far back: permutation importance, by distance."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.analysis.probe.sampling import Sampler
from elman.analysis.probe.use import Ablation, Rise

_CASES = 1024
_PASSES = 8  # over a whole sample, for all the columns together
_FOLLOWED = 8  # the most important columns are followed back in time
_NEGLIGIBLE = 0.05  # of a column's whole effect
_UNUSED = 0.005  # of the effect of all the columns


def measure_columns(sampler: Sampler, history: int) -> list[dict[str, Any]] | None:
    """The most important first. A column's values are swapped with those of another sampled window."""
    subject = sampler.subject
    if subject.tokens:
        return None
    ablation = Ablation(sampler, history - 1, _CASES, min(0.25, _PASSES / 2 / len(subject.columns)))
    rises = {name: ablation.permute(features) for name, features in subject.columns.items()}
    sizes = {name: rise.mean if rise.clearly_exceeds(0) else 0.0 for name, rise in rises.items()}
    total, columns = sum(sizes.values()), list[dict[str, Any]]()
    for name in sorted(rises, key=lambda name: -np.nan_to_num(rises[name].mean)):
        rise, share = rises[name], sizes[name] / (total or 1)
        followed = share >= _UNUSED and len(columns) < _FOLLOWED
        reach = _reach(ablation, subject.columns[name], rise, history) if followed else None
        columns.append(
            {"name": name, "importance": rise.mean, "error": rise.error, "share": share, "reach": reach}
        )
    return columns


def _reach(ablation: Ablation, features: list[int], whole: Rise, history: int) -> int:
    """The furthest step back from which swapping still does more than negligible harm. 0 is the current step."""
    near, far = 0, history
    while far - near > max(1, near // 8):
        back = max(near + 1, round(((near + 1) * (far + 1)) ** 0.5) - 1)
        harms = ablation.permute(features, back).clearly_exceeds(_NEGLIGIBLE * whole.mean)
        near, far = (back, far) if harms else (near, back)
    return near
