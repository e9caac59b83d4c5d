"""What the training rows show of their series: seasons, calendar effects, how they swing, and how sparse they are.

The tests take a sample of the series, filled, as arrays [T] or [T, targets].
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from elman.data.tables import Frequency, Rows, SeriesTable, thinned
from elman.errors import ElmanError
from elman.tasks.forecast.calendar import calendar_fields, clock_by_place
from elman.tasks.forecast.geometry import CALENDAR_PARTS, Geometry, choose_sizes
from elman.tasks.forecast.options import ForecastOptions
from elman.tasks.series.scores import fit_ridge
from elman.training.measured import resuming_format_1

_SEASON_ROWS = 20_000  # of a series, in which its season is looked for
_MAX_SEASON = 2_000
_NEXT_SEASON = {
    5: 52,
    7: 52,
    24: 7,
    48: 7,
    96: 7,
}  # where there are no dates: the usual count of such seasons in the next
_MAX_PEERS = 32
_SERIES = 200  # that are looked at
_SPARSE_SHARE = 0.2  # of the series: with so many medians of zero, a total of the forecasts is far too low
_LONG = 5_000  # rows
_NOISY = 0.25  # the naive forecast's error, in standard deviations
_FAINTEST = 0.02  # standard deviations: a cycle that is smaller is not worth reading the calendar for
_DAY = 86_400e6
# A cycle's unit of time, its length in those, and the days between rows from which it no longer shows.
_CYCLES = {"day": ("h", 24, 0.9), "week": ("D", 7, 6), "year": ("M", 12, 32)}


def fit_geometry(options: ForecastOptions, table: SeriesTable, targets: np.ndarray, stops: Rows) -> Geometry:
    """From the filled `targets` [N, targets] before each series' stop, and from the options, which come first."""
    assert options.horizon
    line, horizon, levels = table.line, options.horizon, sorted({0.5, *options.levels})
    lengths = stops - line.starts
    longest = [at for at in np.argsort(-lengths)[:_SERIES] if lengths[at]]
    columns = [column for at in longest for column in targets[line.starts[at] : stops[at]].T]
    usual = int(np.median(lengths.repeat(lengths)))  # the length of the series that the median row is in
    units = steady_units(columns) if len(line.ids) == 1 else []
    if resuming_format_1():
        (season, *_) = options.seasons or [find_season(columns[:_SERIES], line.frequency.seasons, 2 / 5)]
        segment, recent, _ = choose_sizes(horizon, [season], usual, options.window, 64)
        return Geometry(horizon, season, segment, recent, levels, units)

    spans = [
        slice(max(line.starts[at], stops[at] - _SEASON_ROWS), stops[at])
        for at in thinned(np.flatnonzero(2 * lengths >= usual), _SERIES)
    ]
    seasons = options.seasons or find_seasons(
        [one for span in spans for one in targets[span].T][:_SERIES], line.frequency.seasons
    )
    segment, recent, lookback = choose_sizes(
        horizon, seasons, usual, options.window, min(max(horizon, 24), 64)
    )
    each = [[targets[span, at] for span in spans] for at in range(targets.shape[1])]
    sparse = max(sparse_share(series, seasons[0]) for series in each) >= _SPARSE_SHARE
    proportional = [bool(is_proportional(series, seasons[0])) for series in each]
    calendar = []
    if line.times and line.times.dated:
        clock = clock_by_place(line)
        faint = seasons == [1] and not options.seasons
        calendar = find_calendar(
            each[:_MAX_PEERS], [clock[span] for span in spans], line.frequency, seasons, lookback, faint
        )
    geometry = Geometry(
        horizon,
        seasons[0],
        segment,
        lookback,
        levels,
        units=[0.0 if logarithm else unit for unit, logarithm in zip(units, proportional, strict=False)],
        row_head=True,
        distant=lookback - recent,
        longer_seasons=seasons[1:],
        calendar=calendar,
        static=_static_features(table, options.static),
        peers=peers_help([targets[span] for span in spans], horizon, seasons[0]),
        mean=options.point == "mean" if options.point else sparse,
        proportional=proportional,
        least_units=[*map(least_unit, each)],
        usual_changes=[*map(usual_change, each)],
    )
    if not table.schema.known and _suits_a_linear_head(geometry, columns):
        return Geometry(horizon, seasons[0], segment, recent, levels, units)
    return geometry


def _suits_a_linear_head(geometry: Geometry, columns: Sequence[np.ndarray]) -> bool:
    """Whether these are the targets of one long, steady and noisy series, with nothing for a row head but its lags.

    It would memorise those. A linear head validates as well or better, at under half the cost.
    """
    extras = (geometry.distant, geometry.longer_seasons, geometry.calendar, geometry.static, geometry.peers)
    counts = geometry.mean or any(geometry.least_units)
    if any(extras) or counts or not (geometry.units and all(geometry.units)) or len(columns[0]) < _LONG:
        return False
    lag = min(geometry.season if geometry.season > 1 else geometry.horizon, _LONG // 2)
    return bool(np.median([np.abs(one[lag:] - one[:-lag]).mean() / one.std() for one in columns]) >= _NOISY)


def _static_features(series: SeriesTable, given: Sequence[str]) -> list[int]:
    """Where these columns are among the inputs' features. One that changes within a series is refused."""
    table, schema, line = series
    names, found, first = {table.find(name, "--static") for name in given}, list[int](), 0
    for name in schema.inputs:
        width = len(schema.features([name]))
        if name in names and width:
            values = line.arrange(schema.encode(table, [name], quiet=True))
            varies = (np.fmax.reduceat(values, line.starts) > np.fmin.reduceat(values, line.starts)).any(1)
            if varies.any():
                raise ElmanError(
                    f"A --static column has one value for each series, but {name!r:.80} changes within "
                    f"{line.name(int(varies.argmax()))}. Leave it as an input, or name it with --known."
                )
            found += range(first, first + width)
        first += width
    return found


def steady_units(series: Sequence[np.ndarray]) -> list[float]:
    """The deviation of each of one series' targets [T], unless they trend and so will outgrow it."""
    if not all(np.ptp(one) for one in series):
        return []
    trends = [np.corrcoef(one, np.arange(len(one)))[0, 1] ** 2 for one in series]
    return [float(one.std()) for one in series] if np.median(trends) < 0.5 else []


def find_seasons(series: Sequence[np.ndarray], by_calendar: Sequence[int]) -> list[int]:
    """The shortest season, and a longer one if the first's means or its swings repeat."""
    first = find_season(series, by_calendar)
    if first == 1:
        return [1]
    if first not in by_calendar:  # the highest peak may be a multiple of the season
        levels = _correlation([one[-_SEASON_ROWS:] for one in series], first + 2)
        peaks = (
            lag
            for lag in range(2, first)
            if levels[lag] > max(levels[lag - 1], levels[lag + 1], 0.5 * levels[first])
        )
        first = next((lag for lag in peaks if first % lag == 0), first)
    longer = {round(season / first): season for season in by_calendar if season > 2 * first}
    if not by_calendar and first in _NEXT_SEASON:
        longer = {_NEXT_SEASON[first]: _NEXT_SEASON[first] * first}
    blocks = [one[len(one) % first :].reshape(-1, first) for one in series if len(one) >= 6 * first]
    for summary in (np.mean, np.std) if blocks else ():
        if (count := find_season([summary(one, 1) for one in blocks], [*longer])) > 1:
            return [first, longer.get(count, count * first)]
    return [first]


def find_season(series: Sequence[np.ndarray], by_calendar: Sequence[int], reach: float = 2 / 3) -> int:
    """The lag at which the series [T] are most like themselves, or 1.

    The calendar's lags need less evidence, and may be as long as the share `reach` of a series.
    """
    rows = min(_SEASON_ROWS, max(map(len, series)))
    longest = min(_MAX_SEASON, int(rows * reach))
    # The autocorrelation at each lag: of the values, and of their changes from row to row.
    levels = _correlation([one[-rows:] for one in series], longest + 2)
    moves = _correlation([np.diff(one[-rows:]) for one in series], longest + 2)
    noise = 3 / math.sqrt(sum(min(len(one), rows) for one in series))
    for lag in by_calendar:
        if lag > longest:
            continue
        spikes = moves[lag] - max(0, min(moves[lag - 1], moves[lag + 1])) > max(0.05, noise)
        recovers = levels[lag] - levels[1:lag].min() > max(0.1, 2 * noise) and levels[lag] > levels[lag // 2]
        if spikes or recovers:
            return lag
    lags = np.arange(2, min(longest, rows * 2 // 5) + 1)
    is_peak = levels[lags] >= np.maximum(levels[lags - 1], levels[lags + 1])
    rise = levels[lags] - np.minimum.accumulate(levels)[lags]
    peaks = lags[is_peak & (rise > max(0.3, 2 * noise)) & (levels[lags] > max(0.3, noise))]
    return int(peaks[levels[peaks].argmax()]) if len(peaks) else 1


def _correlation(series: Sequence[np.ndarray], lags: int) -> np.ndarray:
    """The mean autocorrelation, each series without its linear trend."""
    total = np.zeros(lags)
    for one in series:
        if len(one) < 4:
            continue
        time = np.linspace(-1, 1, len(one))
        rest = one - one.mean() - time * (time @ one) / (time @ time)
        if rest.std() > 1e-9 * np.abs(one).max():
            sums = np.fft.irfft(np.abs(np.fft.rfft(rest, 2 * len(one))) ** 2)[: min(lags, len(one))]
            total[: len(sums)] += len(one) * sums / sums[0]
    return total / total[0] if total[0] else total


def find_calendar(
    targets: Sequence[Sequence[np.ndarray]],
    clocks: Sequence[np.ndarray],
    frequency: Frequency,
    seasons: list[int],
    lookback: int,
    faint: bool,
) -> list[str]:
    """The cycles to place each row in. There are none where seasonal lags tell all, so most models need no dates.

    With `faint`, it also looks for cycles that show only in the mean of all series.
    """
    days = float(np.mean(np.diff(max(clocks, key=len)))) / _DAY  # from one row to the next
    visible = {part for part, (_, _, longest_row) in _CYCLES.items() if days < longest_row}
    parts = set()
    if days < 8 and any(_has_monthly_pattern(series, clocks) for series in targets):
        parts.add("month")
    if any(350 < season * days < 380 and (days < 8 or season > lookback) for season in seasons):
        parts.add("year")
    if parts or any(season > lookback and season in frequency.seasons for season in seasons):
        parts |= visible & {"day", "week"}
    if faint:
        parts |= {
            part for part in visible - parts if any(_has_faint_cycle(one, clocks, part) for one in targets)
        }
    return [part for part in CALENDAR_PARTS if part in parts]


def _has_faint_cycle(series: Sequence[np.ndarray], clocks: Sequence[np.ndarray], part: str) -> bool:
    """Whether it shows in the mean of all series, though noise hides it in each, as it does in sparse demand.

    Seasonal lags would repeat that noise, but the calendar lets the network learn one pattern from all the series.
    """
    unit, period, _ = _CYCLES[part]
    times, values = _pooled(series, clocks, unit)
    if len(times) < 4 * period:
        return False
    trend = np.convolve(values, np.ones(period) / period, "valid")
    middle = slice(period // 2, period // 2 + len(trend))
    rest = values[middle] - trend
    return rest.std() > _FAINTEST and _f_statistic(rest, times[middle] % period) > 5


def _has_monthly_pattern(series: Sequence[np.ndarray], clocks: Sequence[np.ndarray]) -> bool:
    """An F test of the daily means by the day of the month, from its start and from its end."""
    days, values = _pooled(series, clocks, "D")
    if days[-1] - days[0] < 150 or len(days) < 60:
        return False
    _, weekday, day, length, _ = calendar_fields(days[None] * _DAY)[0].astype(int)
    values -= (np.bincount(weekday, values) / np.bincount(weekday).clip(1))[weekday]
    values = np.diff(values)  # which takes out trends, and most of the noise's autocorrelation
    # Ranks of a kind, so that a few holidays cannot pass for a pattern.
    values = values.clip(*np.quantile(values, [0.05, 0.95]))
    return any(_f_statistic(values, groups[1:]) > 3 for groups in (day, length - day))


def _pooled(series: Sequence[np.ndarray], clocks: Sequence[np.ndarray], unit: str) -> tuple[Rows, np.ndarray]:
    """The hours, days or months that have rows, counted from 1970, and the standardised series' mean in each."""
    scaled = np.concatenate([(one - one.mean()) / (one.std() or 1) for one in series])
    clock = np.concatenate(clocks).astype(np.int64).astype("M8[us]")
    times, which = np.unique(clock.astype(f"M8[{unit}]").astype(np.int64), return_inverse=True)
    return times, np.bincount(which, scaled) / np.bincount(which)


def _f_statistic(values: np.ndarray, groups: Rows) -> float:
    """Of a one-way analysis of variance."""
    counts = np.bincount(groups)
    means, kinds = (np.bincount(groups, values) / counts.clip(1))[groups], np.count_nonzero(counts)
    return float(means.var() / max(kinds - 1, 1) / ((values - means).var() / (len(values) - kinds) + 1e-12))


def is_proportional(series: Sequence[np.ndarray], season: int) -> bool:
    """Whether changes are in proportion to the level: the Box-Cox choice between the values and their logarithms."""
    if min(one.min() for one in series) < 0 or np.mean([(one == 0).mean() for one in series]) > 0.05:
        return False
    gain, count = 0.0, 0

    def spread(values: np.ndarray) -> float:
        changes = values[season:] - values[:-season]
        return float(np.abs(changes - np.median(changes)).mean()) + 1e-12 * float(np.abs(values).mean())

    for one in series:
        if len(one) > season + 3 and np.ptp(one):
            knee = 0.05 * one.mean()
            slope = np.log(np.hypot(one, knee))[season:].mean()  # of the values against their logarithms
            gain += (len(one) - season) * (math.log(spread(one) / spread(np.arcsinh(one / knee))) - slope)
            count += len(one) - season
    if gain > max(0.01 * count, 1):
        return True
    # Series whose levels hardly move cannot show it each on its own, but can between them.
    moving = [one for one in series if len(one) > season + 3 and np.ptp(one)]
    levels, spreads = np.log([[one.mean(), spread(one)] for one in moving]).reshape(-1, 2).T
    return (
        len(moving) >= 5
        and levels.std() > 0.3
        and np.polyfit(levels, spreads, 1)[0] > 0.7
        and bool(steady_units(moving))
    )


def sparse_share(series: Sequence[np.ndarray], season: int) -> float:
    """The share of the series whose median is zero at every point of the season, though they are not all zero."""

    def is_sparse(one: np.ndarray) -> bool:
        period = season if len(one) >= 8 * season else 1
        zeros = (one[len(one) % period :] == 0).reshape(-1, period)
        return bool(one.min() == 0 < one.max() and zeros.mean() > 0.5 and zeros.mean(0).min() > 0.4)

    return float(np.mean([*map(is_sparse, series)]))


def least_unit(series: Sequence[np.ndarray]) -> float:
    """For demand that is often zero: even a history of zeros may be followed by a sale."""
    sizes = [one.std() for one in series if one.min() == 0 and (one == 0).mean() > 0.2 and np.ptp(one)]
    return 0.5 * float(np.quantile(sizes, 0.25)) if len(sizes) > 0.1 * len(series) else 0.0


def usual_change(series: Sequence[np.ndarray]) -> float:
    """A series' deviation over a few rows, as a share of its size."""
    blocks = np.concatenate([one[len(one) % 8 :].reshape(-1, 8) for one in series] + [np.zeros((0, 8))])
    sizes = np.abs(blocks).mean(1)
    return float(np.mean(blocks.std(1)[sizes > 0] / sizes[sizes > 0])) if sizes.any() else 0.0


def peers_help(series: Sequence[np.ndarray], horizon: int, season: int) -> bool:
    """Whether ridge regression forecasts each target clearly better from all their pasts than from its own."""
    targets, ahead = series[0].shape[1], min(horizon, 24)
    back = min(max(season + 1, 2 * ahead, 8), 48, 512 // targets)
    series = [one for one in series if len(one) > 5 * (back + ahead)]
    if not (series and 1 < targets <= _MAX_PEERS):
        return False
    parts: list[list[np.ndarray]] = [
        [],
        [],
    ]  # windows [N, targets, rows] from the first four fifths, and the rest
    for one in series:
        scaled = (one - one.mean(0)) / np.where(np.ptp(one, 0) > 0, one.std(0), 1)
        for part, rows in zip(parts, np.split(scaled, [len(one) * 4 // 5]), strict=True):
            windows = np.lib.stride_tricks.sliding_window_view(rows, back + ahead, 0)
            windows = windows[:: 1 + len(windows) * len(series) // 3000]
            part.append(windows - windows[..., :back].mean(2, keepdims=True))
    train, valid = map(np.concatenate, parts)

    def error(read: slice, wanted: slice) -> float:
        pairs = (
            [(one[:, read, :back].reshape(len(one), -1), one[:, wanted, back:].reshape(len(one), -1))]
            for one in (train, valid)
        )
        return fit_ridge(*pairs)[1]

    alone = np.mean([error(slice(at, at + 1), slice(at, at + 1)) for at in range(targets)])
    return bool(error(slice(None), slice(None)) < 0.93 * alone)
