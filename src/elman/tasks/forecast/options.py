"""The options of the forecast task."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from elman.compiler.trace import Cell
from elman.errors import ElmanError
from elman.options import option
from elman.tasks.forecast.forecaster import ABSENT
from elman.tasks.forecast.geometry import MAX_HORIZON, MAX_SEASONS
from elman.tasks.series.options import SeriesOptions
from elman.training.options import EnsembleOptions, Names

_MAX_SEASON = 4_000


@dataclass(frozen=True, kw_only=True)
class ForecastOptions(SeriesOptions, EnsembleOptions):
    cell: str | Cell = "gru"
    horizon: int | None = option("Forecast", "N", "Rows ahead to forecast.")
    known: Names = option("Forecast", "A,B", "Inputs whose future is known, as a holiday's is.", ())
    quantiles: Names = option("Forecast", "P,Q", "For intervals, such as 0.1,0.9.", ())
    season: Names = option(
        "Forecast", "N,M", "Rows in each season, such as 7,365. Default: found in the data.", ()
    )
    static: Names = option(
        "Forecast", "A,B", "Columns that describe a whole series, such as a shop's region.", ()
    )
    point: str | None = option(
        "Forecast",
        "KIND",
        "median or mean; means can be summed. Default: mean where the median would be zero.",
    )
    absent: str | None = option("Forecast", "WHAT", "What an absent row stands for: zero or missing.")
    refit: bool | None = option("Forecast", "", "Go on to train on the validation rows too.")
    init: str | os.PathLike[str] | None = option("Model", "MODEL", "A trained model to go on from.")
    window: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.horizon is None and self.init is None:
            raise ElmanError("Say how many rows ahead to forecast, with --horizon N.")
        if not isinstance(self.init, str | os.PathLike | None):
            raise ElmanError("--init must be the path of a model file. If you hold the model, save it first.")
        if self.init and self.folds:
            raise ElmanError("Give only one of --folds and --init: the model may have trained on the folds.")
        self.check_whole("horizon", 1, MAX_HORIZON)
        self.check_whole("window", 2, 4_000)
        for name in ("known", "quantiles", "season", "static"):
            self.split_list(name)
        whole = all(re.fullmatch(r"[0-9]{1,5}(\.0)?", season) for season in self.season)
        if not (
            whole
            and all(1 <= rows <= _MAX_SEASON for rows in self.seasons)
            and len(self.season) <= MAX_SEASONS
        ):
            raise ElmanError(
                f"--season takes up to {MAX_SEASONS} whole numbers from 1 to {_MAX_SEASON:,}, such as 7,365, "
                f"not {','.join(self.season)!r:.60}."
            )
        for name, choices in (("point", ("median", "mean")), ("absent", ABSENT)):
            if (given := getattr(self, name)) not in (None, *choices):
                raise ElmanError(f"--{name} must be {' or '.join(choices)}, not {given!r:.40}.")
        try:
            sound = all(0 < level < 1 for level in self.levels) and len(self.levels) < 100
        except ValueError:
            sound = False
        if not sound:
            raise ElmanError(
                "--quantiles takes up to 99 numbers between 0 and 1, such as 0.1,0.9, "
                f"not {','.join(self.quantiles)!r:.60}."
            )

    @property
    def seasons(self) -> list[int]:
        given = sorted({int(float(season)) for season in self.season})
        return [rows for rows in given if rows > 1] or given

    @property
    def levels(self) -> list[float]:
        return sorted({*map(float, self.quantiles)})
