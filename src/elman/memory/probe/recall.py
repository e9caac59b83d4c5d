"""What the state holds: how far back a linear read-out recovers the input."""

from __future__ import annotations

from itertools import dropwhile, takewhile
from typing import Any

from elman.memory.probe.recovery import Rows
from elman.memory.probe.sampling import Sample

SURVIVES, HELD = 0.1, 0.5  # shares of what there is to recover


def measure_recall(sample: Sample, reach: int) -> dict[str, Any] | None:
    """None if there are too few steps to fit and score a read-out, or they are all alike."""
    given, values = sample.subject.given, sample.subject.steps.values
    if (values == values[0]).all():
        return None
    back = sample.window(reach)
    if len(given) < 20:  # of a few sequences, half the steps must be left to fit on
        back = min(back, max(1, int(given.max()) // 2))
    rows = Rows(sample, back)
    found: dict[int, dict[str, Any]] = {}
    for distance in _distances(back):
        if (one := rows.recover(distance)) is None:
            break
        found[distance] = one
        # A state cannot regain what it has lost. An output can, where the model keeps its inputs.
        if rows.of == "state" and len(found) > 4 and all(_is_lost(one) for one in [*found.values()][-2:]):
            break
    if not found:
        return None
    near = _farthest(found, SURVIVES)
    far = min((distance for distance in found if distance > near), default=near)
    while near and far - near > max(1, near // 10):
        middle = (near + far) // 2
        found[middle] = rows.recover(middle) or found[far]
        near, far = (middle, far) if found[middle]["share"] >= SURVIVES else (near, middle)
    found = dict(sorted(found.items()))
    kinds = {
        kind: {distance: one["kinds"][kind] for distance, one in found.items() if kind in one["kinds"]}
        for kind in found[1]["kinds"]
    }
    return {
        "of": rows.of,
        "bits_of": "token" if sample.subject.tokens else "value",
        "rows": len(rows.places),
        "features": rows.features,
        **_curve(found),
        "kinds": {kind: _curve(curve) for kind, curve in kinds.items()},
    }


def _is_lost(one: dict[str, Any]) -> bool:
    return all(part["share"] < SURVIVES / 2 for part in (one, *one["kinds"].values()))


def _distances(back: int) -> list[int]:
    """1 to 6, and then 8, 12, 16, 24 and so on."""
    distances = (*range(1, 7), *(size << power for power in range(10) for size in (8, 12)))
    return [distance for distance in distances if distance <= back]


def _farthest(found: dict[int, dict[str, Any]], share: float) -> int:
    """Where the share first falls below this. What comes back later, as in a daily cycle, is not remembered."""
    after = dropwhile(lambda distance: found[distance]["share"] < share, sorted(found))
    return max(takewhile(lambda distance: found[distance]["share"] >= share, after), default=0)


def _curve(found: dict[int, dict[str, Any]]) -> dict[str, Any]:
    return {
        "held": _farthest(found, HELD),
        "survives": _farthest(found, SURVIVES),
        "distances": list(found),
        **{name: [one[name] for one in found.values()] for name in ("bits", "share")},
    }
