"""The options of the forecast task."""

from __future__ import annotations

from dataclasses import dataclass

from elman.compiler.trace import Cell
from elman.errors import ElmanError
from elman.options import option
from elman.tasks.forecast.forecaster import MAX_HORIZON
from elman.tasks.series.options import SeriesOptions
from elman.training.options import Names


@dataclass(frozen=True, kw_only=True)
class ForecastOptions(SeriesOptions):
    cell: str | Cell = "gru"
    horizon: int | None = option("Forecast", "N", "Rows ahead to forecast.")
    known: Names = option("Forecast", "A,B", "Inputs whose future is known, as a holiday's is.", ())
    quantiles: Names = option("Forecast", "P,Q", "For intervals, such as 0.1,0.9.", ())
    season: int | None = option("Forecast", "N", "Rows in a season. Default: found in the data.")
    window: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.horizon is None:
            raise ElmanError("Say how many rows ahead to forecast, with --horizon N.")
        self.check_whole("horizon", 1, MAX_HORIZON)
        self.check_whole("season", 1, 4_000)
        self.check_whole("window", 2, 4_000)
        self.split_list("known")
        self.split_list("quantiles")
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
    def levels(self) -> list[float]:
        return sorted({*map(float, self.quantiles)})
