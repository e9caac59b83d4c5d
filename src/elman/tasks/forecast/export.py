"""A forecaster's scaling as graphs, which is all that ONNX and C need beside its network."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.runtime.window import Windowing
from elman.tasks.forecast.arrays import GraphArrays
from elman.tasks.forecast.calendar import FIELDS
from elman.tasks.forecast.features import Scaling, Window, decode, encode, network_inputs
from elman.tasks.forecast.forecaster import Forecaster
from elman.tasks.forecast.windows import NO_FLOOR


def windowing(forecaster: Forecaster) -> Windowing:
    schema, geometry = forecaster.schema, forecaster.geometry
    ahead = {"known": schema.features(schema.known), "calendar": [*FIELDS] if geometry.calendar else []}
    ahead = {name: columns for name, columns in ahead.items() if columns}
    columns, targets, H = len(forecaster.mean), len(schema.targets), geometry.horizon

    xp = GraphArrays()
    shapes = {"x": (geometry.lookback, columns), **{name: (H, len(one)) for name, one in ahead.items()}}
    features = encode(xp, geometry, _window(xp, forecaster, **_inputs(xp, shapes | {"channel": (targets,)})))
    steps = network_inputs(xp, geometry, features)
    scaling = features.scaling
    before = xp.builder.finish({}, {"y": xp.builder.concat([steps.reshape(-1), *scaling])})

    xp = GraphArrays()
    shapes = {"outputs": (geometry.future_steps * geometry.segment, geometry.outputs)}
    given = _inputs(
        xp, shapes | {name: one.shape for name, one in zip(Scaling._fields, scaling, strict=True)}
    )
    forecast = decode(xp, geometry, given.pop("outputs")[:H], Scaling(**given))
    shown = xp.join([forecast[:, at : at + 1] for at in forecaster.shown], -1)
    after = xp.builder.finish({}, {"y": shown.reshape(-1)})
    return Windowing(
        history=geometry.lookback,
        horizon=H,
        columns=schema.features(forecaster.names),
        ahead=ahead,
        outputs=forecaster.output_names,
        channels=targets,
        steps=steps.shape[0],
        step_inputs=steps.shape[1],
        answering=geometry.future_steps,
        before=before,
        after=after,
        usual=np.stack([forecaster.mean, forecaster.scale]),
    )


def _inputs(xp: GraphArrays, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    """The parts of the graph's one flat input."""
    ends = np.cumsum([0, *map(np.prod, shapes.values())]).tolist()
    x = xp.builder.leaf("input", "x", (ends[-1],))
    return {
        name: x[ends[at] : ends[at + 1]].reshape(shape) for at, (name, shape) in enumerate(shapes.items())
    }


def _window(
    xp: GraphArrays, forecaster: Forecaster, x: Any, channel: Any, known: Any = None, calendar: Any = None
) -> Window:
    """What `Windows` gathers from a table, here from raw rows that are NaN before a column's first value."""
    geometry, targets = forecaster.geometry, len(forecaster.schema.targets)
    mean, scale = (xp.constant(one[:, None]) for one in (forecaster.mean, forecaster.scale))
    inputs = len(forecaster.schema.features(forecaster.schema.inputs))
    x, chosen = x.T, channel[:, None]
    present, ends = x == x, xp.constant(np.arange(geometry.lookback) == geometry.lookback - 1)
    real = xp.maximum((present[:targets] * chosen).sum(0), ends)
    first = real - xp.join([xp.constant([0]), real[:-1]], -1) if geometry.lookback > 1 else real
    x = xp.where(present, x, mean)
    x = xp.where(real, x, xp.sum(x * first))
    own, standard = (x[:targets] * chosen).sum(0), (x - mean) / scale
    if known is not None:
        future = (known.T - mean[targets + inputs :]) / scale[targets + inputs :]
        known = xp.join([standard[targets + inputs :], future], -1)
    signed = xp.sum(channel * xp.constant(~forecaster.nonnegative)) + xp.sum(own < 0)
    return Window(
        own=own,
        real=real,
        traits=(xp.constant(geometry.traits(targets)) * chosen).sum(0),
        floor=xp.where(signed, NO_FLOOR, 0),
        inputs=standard[targets : targets + inputs, geometry.distant :] if inputs else None,
        known=known,
        peers=x[:targets, geometry.distant :] if geometry.peers else None,
        calendar=None if calendar is None else calendar.T,
    )
