"""`elman stream` for a forecaster, whose rows must keep to the times of training."""

from __future__ import annotations

import logging
import math
import re
from typing import Any

import numpy as np

from elman.data.rows import BadRow
from elman.data.table import TEXT, Table, list_columns
from elman.data.table_times import Times, check_date_format, read_times
from elman.errors import ElmanError
from elman.runtime.watching import Progress
from elman.tasks.forecast.streaming import ForecastStream
from elman.tasks.series.line_reader import Cells
from elman.tasks.series.stream import State
from elman.tasks.series.watcher import Outcome, Row, TableWatcher, require
from elman.wording import counted

log = logging.getLogger("elman")
_MAX_PLANNED = 100_000  # rows of one series
Plan = dict[str, Row]  # by place, which counts steps in time, and is text as JSON's keys are


class ForecastWatcher(TableWatcher):
    """Forecasts after each row, and passes over the rows that its time shows to be absent."""

    stream: ForecastStream

    def __init__(self, stream: ForecastStream, decimal: str | None, date_format: str | None) -> None:
        super().__init__(stream, decimal)
        check_date_format(date_format)
        self.date_format = date_format
        self.frequency, self.geometry = stream.forecaster.frequency, stream.forecaster.geometry
        self._noted_short = False

    def _advance(self, row: Row, before: State, cells: Cells, line: int) -> Outcome:
        time, tick = self._read_time(cells, line)
        require(self.needed, row)
        if tick is not None and isinstance(last := before.get("tick"), float):
            steps = self._in_steps(tick - last)
            self._check_later(steps)
            self.stream.skip(steps - 1)
        output = self.stream.step(row)
        self._note_short_history()
        return Outcome(output, {"tick": tick}, self._future_times(time, 1))

    def _read_time(self, cells: Cells, line: int) -> tuple[Times, float] | tuple[None, None]:
        """A row's time and its tick, if it gives them."""
        names = self.columns.time
        if not (names and all(name in cells for name in names)):
            return None, None
        row = {name: np.array([cells[name]], TEXT) for name in names}
        table = Table(row, np.array([line]), "The input", delimiter=",")
        try:
            time = read_times(table, names, self.date_format, self.columns.date_format)
        except ElmanError as error:  # whoever reports a bad row names its line
            raise BadRow(
                str(error).removeprefix(f"{table.place(0)}: ").removeprefix("The input, ")
            ) from error
        if (time.values.dtype.kind == "f") != (self.frequency.unit == "numbers"):
            raise BadRow(f"its time, {cells[names[0]]!r:.40}, is not written as those of training were")
        return time, float(self.frequency.ticks(time)[0])

    def _future_times(self, time: Times | None, first: int) -> list[Any] | None:
        """Of a forecast that starts so many steps after `time`."""
        if time is None:
            return None
        times = self.frequency.around(time, first + np.arange(self.geometry.horizon))
        if self.frequency.unit == "numbers":
            return times.tolist()
        if self.frequency.unit == "clock" and times.is_normalized:
            return [str(one) for one in times]  # `astype` would write midnight as a bare date
        return times.astype(str).tolist()

    def _in_steps(self, ticks: float) -> int:
        return math.floor(ticks / self.frequency.step + 0.5)

    def _check_later(self, steps: int) -> None:
        if steps < 1:
            raise BadRow(f"its time must be at least one {self.frequency.noun} after the last row's")

    def _note_short_history(self) -> None:
        if not self._noted_short and self.stream.state["counts"].max() < self.geometry.lookback:
            self._noted_short = True
            log.warning(
                f"The model reads the last {self.geometry.lookback:,} rows. Until a series has so many, expect "
                "larger errors, and intervals that are too narrow."
            )


class PlanWatcher(ForecastWatcher):
    """For a model with known columns. As in a file to predict on, rows without targets are the future.

    It keeps each series' planned rows until their time comes, and forecasts whenever they cover the horizon.
    """

    def __init__(self, stream: ForecastStream, decimal: str | None, date_format: str | None) -> None:
        super().__init__(stream, decimal, date_format)
        self.reader.least = self.columns.id + self.columns.known
        self._explained = False

    def resume(self, progress: Progress) -> None:
        super().resume(progress)
        for state in progress.state["series"].values():
            plan = state.get("plan")
            rows = isinstance(plan, dict) and all(
                re.fullmatch("-?[0-9]{1,20}", place) and isinstance(row, dict) for place, row in plan.items()
            )
            if not (rows and isinstance(state.get("place"), int | None)):
                raise ElmanError("Its planned rows are damaged.")

    def _advance(self, row: Row, before: State, cells: Cells, line: int) -> Outcome:
        time, tick = self._read_time(cells, line)
        plan: Plan = dict(before.get("plan", {}))
        last = before.get("place")  # of the latest row with a target
        planned = all(row.get(name) is None for name in self.columns.targets)
        next_free = (last or 0) + 1 + (len(plan) if planned else 0)
        place = next_free if tick is None else self._in_steps(tick)
        if last is not None:
            self._check_later(place - last)
        earlier = plan.get(str(place), {})
        # The plan for this time stands in for what the row leaves empty.
        row = row | earlier | {name: value for name, value in row.items() if value is not None}
        if planned:
            require(self.columns.known, row)
            plan[str(place)] = row
            if len(plan) > _MAX_PLANNED:
                raise BadRow(f"its series is past the limit of {_MAX_PLANNED:,} rows without a target")
        else:
            require(self.needed, row)
            self._read_up_to(place, row, last, plan)
            last = place
        kept = {"plan": plan, "place": last}
        if last is None or (ahead := self._ahead(plan, last)) is None:
            if not planned:
                self._explain_null()
            return Outcome(None, kept)
        self._note_short_history()
        return Outcome(self.stream.forecast(ahead), kept, self._future_times(time, last + 1 - place))

    def _read_up_to(self, place: int, row: Row, last: int | None, plan: Plan) -> None:
        """Planned rows whose targets never came are history too, and leave the plan."""
        plan[str(place)] = row
        # Whichever is shorter to go through: the places since the last row, or the plan.
        near = last is not None and place - last < len(plan)
        for at in range((last or 0) + 1, place + 1) if near else sorted(map(int, plan)):
            if at <= place and str(at) in plan:
                self.stream.skip(0 if last is None else at - last - 1)
                self.stream.read([dict.fromkeys(self.stream.inputs) | plan.pop(str(at))])
                last = at

    def _ahead(self, plan: Plan, last: int) -> list[Row] | None:
        rows = [plan.get(str(last + 1 + step), {}) for step in range(self.geometry.horizon)]
        return rows if all(self.stream.has_known(row) for row in rows) else None

    def _explain_null(self) -> None:
        if not self._explained:
            self._explained = True
            log.warning(
                f"The output is null until {list_columns(self.columns.known)} is given for the next "
                f"{counted(self.geometry.horizon, 'row')}. Send those with the targets empty."
            )
