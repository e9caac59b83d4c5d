"""A new forecast after each row: in Python, and for `elman stream`."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from elman.data.frames import time_texts
from elman.data.options import ReadOptions
from elman.data.tables import BadRow, Cells, Times, list_columns, read_table, to_pandas
from elman.data.tables.times import read_times
from elman.errors import ElmanError, ShapeError
from elman.runtime.engine import Engine
from elman.runtime.inputs import RowEncoder, one_each, padded
from elman.runtime.network import Array
from elman.runtime.stream import TableStream, forward_filled
from elman.runtime.watching import Outcome, Progress, Row, Saved, TableWatcher, require
from elman.tasks.forecast.calendar import clock_of, later
from elman.tasks.forecast.forecaster import Forecaster
from elman.tasks.forecast.windows import every_target
from elman.tasks.series.preprocessing import has_target
from elman.wording import counted

log = logging.getLogger("elman")
_MAX_PLANNED = 100_000  # rows of one series
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?")
_KEPT_WINDOWS = 64  # a program for more costs little beside its work, and much memory
Plan = dict[str, Row]  # by step in time, written as text because JSON's keys are


class ForecastStream(TableStream):
    """Forecasts after each row. It keeps the lookback window, and so gives what `predict` would for the same rows.

        stream.step({"kw": 41.5})     # [horizon, outputs]
        stream.feed(frame)            # [T, horizon, outputs]

    Where the model has known columns, `ahead` holds their values for the next `horizon` rows. In a batch, it is a
    list with those of each stream. Where it reads the calendar, give the time with the first row at least.
    """

    _carries_hidden_state = False  # the network reads the whole window again at each row

    def __init__(
        self,
        engine: Engine,
        forecaster: Forecaster,
        options: ReadOptions,
        rmse: Mapping[str, float],
        count: int | None,
    ) -> None:
        self.forecaster, schema = forecaster, forecaster.schema
        self._known, self._options = RowEncoder(schema, options, schema.known), options
        self.reads_times = bool(
            forecaster.geometry.calendar
        )  # from the rows; `elman stream` sets the clock itself
        self._noted_undated, self._is_iso = False, (options.date_format or schema.date_format) == "ISO8601"
        super().__init__(engine, RowEncoder(schema, options, forecaster.names), count, forecaster.mean, rmse)
        self.outputs = forecaster.output_names

    def step(self, row: Any, ahead: Any = None) -> np.ndarray:
        """Read one row, and return the forecast after it."""
        rows = self._encoder.step(row, self._axes).reshape(len(self), 1, -1)
        future, clocks = self._future(ahead), self._clocks(row if self._axes else [row], len(self))
        with self._lock:
            return self._unbatched(
                self._read(rows, np.ones(len(self), np.int64), future, clocks[:, None])[:, 0]
            )

    def feed(self, rows: Any, ahead: Any = None, *, last: bool = False) -> np.ndarray:
        """Read rows, and return the forecast after each. If any row is refused, none is read.

        `ahead` follows the last row. Without it, the rows after the last target take its place, as in `predict`.
        With `last`, only the last forecast is made.
        """
        tables, clocks = self._dated_tables(rows)
        if ahead is None and self.schema.known:
            targets = len(self.schema.targets)
            ends = [np.flatnonzero(has_target(table[:, :targets])).max(initial=-1) + 1 for table in tables]
            future = self._known_rows([table[end:] for table, end in zip(tables, ends, strict=True)])
            tables = [table[:end] for table, end in zip(tables, ends, strict=True)]
        else:
            future = self._future(ahead)
        with self._lock:
            if not last:
                return self._unbatched(self._read(*padded(tables), future, clocks))
            self._read(*padded(tables), None, clocks)
            return self._forecast(future)

    def read(self, rows: Any) -> None:
        """Take rows as history, without forecasting after each."""
        tables, clocks = self._dated_tables(rows)
        with self._lock:
            self._read(*padded(tables), None, clocks)

    def forecast(self, ahead: Any = None) -> np.ndarray:
        """Return the forecast from the rows so far. Ask again with another `ahead` to compare two plans."""
        future = self._future(ahead)
        with self._lock:
            return self._forecast(future)

    def _forecast(self, future: np.ndarray) -> np.ndarray:
        states, lookback = self._states, self.forecaster.geometry.lookback
        values = forward_filled(np.concatenate([states["history"], future], 1))
        origins = np.full(len(self), lookback)
        clocks = np.broadcast_to(states.get("clock", np.nan), values.shape[:2])
        forecasts = self._run(values, clocks, lookback - states["counts"], np.arange(len(self)), origins)
        states["expected"][:] = self._next_row(forecasts)
        return self._unbatched(self.forecaster.as_outputs(forecasts))

    def has_known(self, row: dict[str, Any]) -> bool:
        """Whether a row has a value in every known column."""
        return row.keys() >= {*self.schema.known} and not np.isnan(self._known.sequence([row])).any()

    def set_clock(self, time: Times | None, steps: int) -> None:
        """Say that the last row came so many steps after this time."""
        if time is not None and "clock" in self._states:
            self._states["clock"][:] = later(self.forecaster.frequency, clock_of(time), np.array(steps))

    def _initial_states(self) -> dict[str, np.ndarray]:
        targets = len(self.schema.targets)
        states = {
            "history": np.tile(self._mean, (self.forecaster.geometry.lookback, 1)),
            "counts": np.zeros(targets, np.int64),  # how many of those rows each target really has
            "expected": np.full(targets, np.nan),  # the forecast for the next row
        }
        if self.forecaster.nonnegative.any():
            states["signed"] = ~self.forecaster.nonnegative  # whether a target has ever been negative
        if self.forecaster.geometry.calendar:
            states["clock"] = np.full(1, np.nan)  # at the last row
        return states

    def _dated_tables(self, given: Any) -> tuple[list[np.ndarray], np.ndarray]:
        """Each stream's rows, and their `_clocks` [B, T]."""
        each = one_each(given, len(self), "table") if self._axes else [given]
        each = [list(rows) if isinstance(rows, Iterator) else rows for rows in each]
        tables = [*map(self._encoder.sequence, each)]
        return tables, padded(
            [self._clocks(rows, len(table)) for rows, table in zip(each, tables, strict=True)]
        )[0]

    def _clocks(self, rows: Any, count: int) -> np.ndarray:
        """The rows' times, or NaN unless the model reads the calendar and all of them have one."""
        names, cells = self.schema.time, None
        if self.reads_times and count and hasattr(rows, "columns"):
            cells = to_pandas(rows)[names] if {*names} <= {*rows.columns} else None
        elif (
            self.reads_times
            and count
            and all(hasattr(row, "keys") and {*names} <= {*row.keys()} for row in rows)
        ):
            cells = {name: [str(row[name]) for row in rows] for name in names}
            # Reading a table costs as much as a forecast, so the one form that is never in doubt is read here.
            if len(names) == 1 and self._is_iso and all(map(_ISO.fullmatch, cells[names[0]])):
                with suppress(ValueError):
                    return clock_of(Times(np.array(cells[names[0]], "M8[us]")))
        if cells is None:
            return np.full(count, np.nan)
        times = read_times(
            read_table(cells, self._options, names, trained=self.schema), names, self.schema.date_format
        )
        return clock_of(times) if times.dated else np.full(count, np.nan)

    def _tables(self, given: Any, encoder: RowEncoder) -> list[np.ndarray]:
        return [*map(encoder.sequence, one_each(given, len(self), "table") if self._axes else [given])]

    def _future(self, ahead: Any) -> np.ndarray:
        if ahead is not None and not self.schema.known:
            raise ShapeError("ahead= is for a forecaster with known columns, and this model has none.")
        return self._known_rows([] if ahead is None else self._tables(ahead, self._known))

    def _known_rows(self, tables: list[np.ndarray]) -> np.ndarray:
        """[B, horizon, features], from each stream's rows that end in the known columns. The rest is NaN."""
        known, horizon = self.schema.known, self.forecaster.geometry.horizon
        if known and (given := min(map(len, tables), default=0)) < horizon:
            raise ShapeError(
                f"The model needs {list_columns(known)} for the next {horizon} rows, but has {given}. "
                "Pass them as ahead=."
            )
        future = np.full((len(self), horizon, len(self._mean)), np.nan)
        if width := len(self.schema.features(known)):
            future[..., -width:] = [table[:horizon, -width:] for table in tables]
        return future

    def _skip(self, count: int) -> None:
        forecaster, kept = self.forecaster, min(count, self.forecaster.geometry.lookback)
        if "clock" in self._states:
            self._states["clock"][:] = later(
                forecaster.frequency, self._states["clock"], np.array(min(count - kept, 10**6))
            )
        rows = np.full((len(self), kept, len(self._mean)), np.nan)
        if forecaster.absent == "zero":
            rows[..., : len(self.schema.targets)] = 0
        self._read(rows, np.full(len(self), kept), None, np.full((len(self), kept), np.nan))

    def _read(
        self, new: np.ndarray, lengths: np.ndarray, future: np.ndarray | None, times: np.ndarray
    ) -> np.ndarray:
        """Add padded rows [B, T, features] to the history. With a `future`, return the forecast after each row."""
        geometry, states = self.forecaster.geometry, self._states
        (B, T, D), targets, lookback = new.shape, len(self.schema.targets), geometry.lookback
        streams, ends = np.arange(B)[:, None], lookback + lengths[:, None]
        values = np.concatenate([states["history"], new, np.zeros((B, geometry.horizon, D))], 1)
        if future is not None:
            values[streams, ends + np.arange(geometry.horizon)] = future
        values = forward_filled(values)
        clocks = np.full(values.shape[:2], np.nan)
        if "clock" in states:  # a row without a time comes a step after the one before
            given = np.hstack([states["clock"], times[:, :T]])
            dated = np.maximum.accumulate(np.where(np.isnan(given), 0, np.arange(T + 1)), 1)
            clocks[:, lookback - 1 : lookback + T] = later(
                self.forecaster.frequency, given[streams, dated], np.arange(T + 1) - dated
            )
            states["clock"][:] = clocks[streams, ends - 1]
        late = np.isnan(new[..., :targets]).cumprod(1).sum(1)  # the new rows before each target's first value
        starts = np.where(states["counts"] > 0, lookback - states["counts"], lookback + late)

        # Row t of these is for the forecast before new row t: one from earlier, and then one after each.
        expected = np.concatenate([states["expected"][:, None], np.full((B, T, targets), np.nan)], 1)
        outputs = np.zeros((B, 0 if future is None else T, geometry.horizon, len(self.outputs)))
        which, steps = np.nonzero(np.arange(T) < lengths[:, None])
        if future is not None and len(which):
            forecasts = self._run(values, clocks, starts, which, lookback + 1 + steps)
            outputs[which, steps] = self.forecaster.as_outputs(forecasts)
            expected[which, steps + 1] = self._next_row(forecasts)

        moved, errors = np.flatnonzero(lengths), self._errors.copy()
        last = moved, lengths[moved] - 1
        errors[moved] = new[last][:, :targets] - expected[last]
        self._errors = errors
        states["history"][:] = values[streams, ends + np.arange(-lookback, 0)]
        states["counts"][:] = np.minimum(ends - starts, lookback)
        states["expected"][:] = expected[streams[:, 0], lengths]
        if "signed" in states:
            states["signed"] |= (new[..., :targets] < 0).any(1)
        return outputs

    def _run(
        self,
        values: np.ndarray,
        clocks: np.ndarray,
        starts: np.ndarray,
        streams: np.ndarray,
        origins: np.ndarray,
    ) -> np.ndarray:
        """[N, horizon, targets, levels]: forecast n is from row `origins[n]` of `values[streams[n]]` on."""
        forecaster, targets, (_, T, D) = self.forecaster, len(self.schema.targets), values.shape
        signed = np.logical_or.accumulate(values[..., :targets] < 0, 1)
        signed |= self._states["signed"][:, None] if "signed" in self._states else True
        flat, offsets = values.reshape(-1, D), streams * T
        rows = forecaster.rowset(
            flat[:, :targets],
            flat[:, targets:].astype(np.float32),
            signed.reshape(-1, targets),
            clocks.ravel(),
        )
        if (
            "clock" in self._states
            and not self._noted_undated
            and np.isnan(clocks[streams, origins - 1]).any()
        ):
            self._noted_undated = True
            log.warning(
                f"The model reads the calendar, but no row has given {list_columns(self.schema.time)}. "
                "Expect larger errors."
            )
        batches = every_target(
            forecaster.geometry, rows, offsets + origins, offsets[:, None] + starts[streams]
        )
        return forecaster.run(self._run_network, batches)

    def _run_network(self, steps: Array) -> Array:
        """As `Runtime.run`, but the program is kept for the next row: building it costs as much as running it."""
        (B, T, _), engine = steps.shape, self._engine
        idle = engine.idle(B, T) if B <= _KEPT_WINDOWS else []
        try:
            program = idle.pop()
        except IndexError:
            program = engine.program((B, T), None, engine.zero_states(B))
        program.bind(engine.zero_states(B))
        program.stop_after(T)
        program.inputs[...] = steps
        program.run()
        outputs = program.outputs.copy()
        idle.append(program)
        return outputs

    def _next_row(self, forecasts: np.ndarray) -> np.ndarray:
        return forecasts[:, 0, :, self.forecaster.geometry.point]


class ForecastWatcher(TableWatcher):
    """Forecasts after each row, and passes over the rows that its time shows to be absent."""

    stream: ForecastStream
    own_keys = ("tick", "plan", "place")

    def __init__(self, stream: ForecastStream, options: ReadOptions) -> None:
        super().__init__(stream, options)
        self.frequency, self.geometry = stream.forecaster.frequency, stream.forecaster.geometry
        self._noted_short = stream.reads_times = False

    def _advance(self, row: Row, before: Saved, cells: Cells) -> Outcome:
        time, tick = self._read_time(cells)
        require(self.needed, row)
        if tick is not None and isinstance(last := before.get("tick"), float):
            steps = self._in_steps(tick - last)
            self._check_later(steps)
            self.stream.skip(steps - 1)
        self.stream.set_clock(time, -1)
        output = self.stream.step(row)
        self._note_short_history()
        return Outcome(output, {"tick": tick}, self._future_times(time, 1))

    def _read_time(self, cells: Cells) -> tuple[Times, float] | tuple[None, None]:
        """A row's time and its tick, if it gives them."""
        if (time := self.reader.time(cells)) is None:
            return None, None
        if time.dated == (self.frequency.unit == "numbers"):
            raise BadRow(
                f"its time, {cells[self.schema.time[0]]!r:.40}, is not written as those of training were"
            )
        return time, float(self.frequency.ticks(time)[0])

    def _future_times(self, time: Times | None, first: int) -> list[Any] | None:
        """Of a forecast that starts so many steps after `time`."""
        if time is None:
            return None
        steps = first + np.arange(self.geometry.horizon)
        if time.dated and time.offsets is None and not time.zone:  # so the usual times need no pandas
            return time_texts(self.frequency.later(time, steps), bare_dates=self.frequency.unit != "clock")
        times = self.frequency.around(time, steps)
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
                "larger errors."
            )


class PlanWatcher(ForecastWatcher):
    """For a model with known columns. As in a file to predict on, rows without targets are the future.

    It keeps each series' planned rows until their time comes, and forecasts whenever they cover the horizon.
    """

    def __init__(self, stream: ForecastStream, options: ReadOptions) -> None:
        super().__init__(stream, options)
        self.reader.least = self.schema.id + self.schema.known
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

    def _advance(self, row: Row, before: Saved, cells: Cells) -> Outcome:
        time, tick = self._read_time(cells)
        plan: Plan = dict(before.get("plan", {}))
        last = before.get("place")  # of the latest row with a target
        planned = all(row.get(name) is None for name in self.schema.targets)
        next_free = (last or 0) + 1 + (len(plan) if planned else 0)
        place = next_free if tick is None else self._in_steps(tick)
        if last is not None:
            self._check_later(place - last)
        earlier = plan.get(str(place), {})
        # The plan for this time stands in for what the row leaves empty.
        row = row | earlier | {name: value for name, value in row.items() if value is not None}
        if planned:
            require(self.schema.known, row)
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
        self.stream.set_clock(time, last - place)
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
                f"The output is null until {list_columns(self.schema.known)} is given for the next "
                f"{counted(self.geometry.horizon, 'row')}. Send those with the targets empty."
            )
