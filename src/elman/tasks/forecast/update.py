"""`--init`: trains a saved forecaster further, on new rows. Its columns, sizes and scaling stay as they are."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from elman.data.options import ReadOptions
from elman.data.tables import SeriesTable, read_series_for
from elman.errors import ElmanError
from elman.models.config import BackboneConfig
from elman.models.restore import LayerList
from elman.options import as_flag
from elman.runtime.model_file import Bundle, read, setting
from elman.runtime.network import Network
from elman.tasks.forecast.forecaster import Forecaster
from elman.tasks.forecast.job import Favoured, ForecastJob
from elman.tasks.forecast.options import ForecastOptions
from elman.tasks.series.seen_rows import find_seen, with_earlier

_RATE = 0.001  # a third of a new network's, so that it forgets little
_STEPS = 0.4  # of a new network's


class Restored(nn.Module):
    """A saved network, called as a `ForecastNetwork` is."""

    def __init__(self, network: Network, segment: int) -> None:
        super().__init__()
        body, head = network.split()
        self.backbone, self.head, self.segment = (
            LayerList(body.layers),
            head and LayerList(head.layers),
            segment,
        )

    def forward(self, x: Tensor, first: int = 0) -> Tensor:
        y = self.backbone(x)[0]
        y = y[:, first:] if first else y
        return self.head(y)[0] if self.head else y

    def decode(
        self, steps: Tensor, rows: Tensor | None, first: int, chosen: Tensor, flipped: Tensor | None
    ) -> Tensor:
        B, T, _ = steps.shape
        if rows is not None:
            every = rows.new_zeros(B, T * self.segment, rows.shape[2]).index_copy(
                1, first * self.segment + chosen, rows
            )
            steps = torch.cat([steps, every.view(B, T, -1)], 2)
        return self(steps, first).reshape(B, (T - first) * self.segment, -1)[:, chosen]


class UpdateJob(ForecastJob):
    def __init__(self, table: SeriesTable, options: ForecastOptions, deadline: float, init: Bundle) -> None:
        self.init, forecaster = init, Forecaster.of(init)
        forecaster = replace(forecaster, geometry=replace(forecaster.geometry, widths=[], short_widths=[]))
        super().__init__(table, options, deadline, forecaster)
        split, horizon = self.split, self.geometry.horizon
        trained = find_seen(init, split.train, None).trained
        if len(new := split.origins[~trained[split.origins + horizon - 1]]):
            # Never so many that a few new windows would be memorised.
            self.favoured = Favoured(
                split.train, new, split.train_scales, min(0.5, 4 * len(new) / len(split.origins))
            )
        earlier = find_seen(init, split.valid, None).figures(split.valid_origins, horizon)
        self.trained_on = earlier.get("trained_on", 0)

    @classmethod
    def of(cls, data: Any, options: ForecastOptions, deadline: float) -> UpdateJob:
        assert options.init
        if (init := read(options.init)).task != "forecast":
            raise ElmanError(f"--init needs a forecast model, but the task of {options.init} is {init.task}.")
        forecaster = Forecaster.of(init)
        facts = init.network.backbone_facts()
        count = len(init.network.cells) // max(facts["layers"], 1) or len(init.network.baselines)
        _check_options(options, forecaster, facts | {"ensemble": count})
        saved = setting(init, "reading", ReadOptions | None) or ReadOptions()
        kept = {name: value for name, value in saved.saved().items() if getattr(options, name) is None}
        options, schema = replace(options, horizon=forecaster.geometry.horizon, **kept), forecaster.schema
        needed = schema.id + schema.time + forecaster.names
        return cls(
            read_series_for(data, options.reading, schema, forecaster.frequency, needed),
            options,
            deadline,
            init,
        )

    def describe(self) -> list[str]:
        size = f"{self.init.network.parameter_count:,} parameters"
        return [
            *self.table_lines,
            *self.split_lines,
            f"Updating {self.options.init} ({size}), on {self.device}.",
        ]

    def bundle(self) -> Bundle:
        bundle = super().bundle()
        record = bundle.settings["training"]
        if self.trained_on:
            record["figures"] = record["figures"] | {"trained_on": self.trained_on}
        settings, arrays = with_earlier(self.seen, self.init)
        settings |= {"training": record, "reading": self.options.reading.saved()}
        return replace(bundle, settings=bundle.settings | settings, arrays=bundle.arrays | arrays)

    def _build(self, *sizes: int, **constants: Any) -> float:
        self.network = Restored(self.init.network, self.geometry.segment).to(self.device).train()
        hidden = self.init.network.backbone_facts()["hidden"]
        self.shape = BackboneConfig(hidden, 1)
        return self.options.learning_rate or _RATE * math.sqrt(64 / max(hidden, 32))

    def _steps_and_flipping(self, examples: int) -> tuple[int, bool]:
        steps = super()._steps_and_flipping(examples)[0]
        return steps if self.options.steps or self.options.epochs else math.ceil(_STEPS * steps), False


def _check_options(options: ForecastOptions, forecaster: Forecaster, backbone: dict[str, Any]) -> None:
    """An option that shaped the model may be repeated, but not changed."""
    schema, geometry = forecaster.schema, forecaster.geometry
    pairs = {
        "horizon": (options.horizon, geometry.horizon),
        "quantiles": (options.levels, forecaster.quantiles),
        "season": (options.seasons, geometry.seasons),
        "point": (options.point, "mean" if geometry.mean else "median"),
        "absent": (options.absent, forecaster.absent),
        "hidden": (options.hidden, backbone["hidden"]),
        "layers": (options.layers, backbone["layers"]),
        "window": (
            options.window and -(-options.window // geometry.segment) * geometry.segment,
            geometry.lookback,
        ),
        "ensemble": (options.ensemble, backbone["ensemble"]),
        "cell": (None if options.cell == ForecastOptions.cell else options.cell, backbone["cell"]),
    }
    roles = {"target": schema.targets, "known": schema.known, "id": schema.id, "time": schema.time}
    for role, names in (roles | {"inputs": schema.inputs, "static": schema.inputs}).items():
        given = {name.casefold() for name in getattr(options, role) if not name.isdigit() and name != "none"}
        pairs[role] = (not given <= {name.casefold() for name in names} and getattr(options, role), names)
    for name, (wanted, own) in pairs.items():
        if wanted and wanted != own:
            shown = ",".join(map(str, np.ravel(own))) or "none"
            raise ElmanError(
                f"--init keeps the model's {as_flag(name)}, which is {shown:.80}. Leave it out, or train a new model."
            )
