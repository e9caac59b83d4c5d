"""Changes one early input, and follows the difference that this makes to the output."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from elman.analysis.probe.gradient import FADED
from elman.analysis.probe.sampling import Sampler, kinds_of
from elman.data.ragged import Places
from elman.data.table import list_columns
from elman.data.text import plain_line_ends
from elman.errors import ElmanError
from elman.tasks.subject import Subject, WindowBatch

_LEAD = 32  # steps before an item that the probe chooses, so that the state is no longer empty
_SHOWN = 160


@dataclass(frozen=True)
class Change:
    place: int  # of the first step that is replaced
    count: int
    steps: np.ndarray  # that stand in for those
    item: str
    to: str | None  # None for a number, which is raised by its standard deviation


def choose_item(sampler: Sampler, item: str | None, at: int | None, to: str | None) -> Change:
    subject = sampler.subject
    total = len(subject.steps.values)
    if at is not None and not (isinstance(at, int | np.integer) and 1 <= at < total):
        raise ElmanError(
            f"--at counts the data's {subject.unit}s, from 1 to {total - 1:,}, but is {at!r:.40}."
        )
    if subject.tokens:
        change = _of_tokens(sampler, item, at, to)
    else:
        change = _of_numbers(subject, item, to, int(_places(subject, at)[0]))
    if subject.steps_after(np.array([change.place + change.count - 1]))[0] < 1:
        raise ElmanError(
            f"Nothing follows {change.item!r:.60} in its sequence. Choose an earlier --item or --at."
        )
    return change


def measure_item(sampler: Sampler, change: Change, reach: int) -> dict[str, Any]:
    """Distance 0 is the item's last step."""
    subject, last = sampler.subject, np.array([change.place + change.count - 1])
    ahead = min(sampler.farthest if sampler.given_window else reach, int(subject.steps_after(last)[0]))
    batch = subject.batch(last, min(reach, 512) + change.count, ahead + subject.lookahead)
    indices, end = batch.indices[0], int(batch.query[0]) + 1
    values = subject.steps.values[indices]
    changed = np.concatenate([values[: end - change.count], change.steps, values[end:]])
    old, new = (
        _outputs(subject, steps, indices, len(indices) - end + 1)[: ahead + 1] for steps in (values, changed)
    )
    sound = int(torch.cat([old, new], 1).isfinite().all(1).cumprod(0).sum())  # a state may overflow
    old, new = (outputs[: max(1, sound)].nan_to_num(0, 0, 0) for outputs in (old, new))
    if subject.outputs_logits:
        effect = (old.softmax(-1) - new.softmax(-1)).abs().sum(-1) / 2
    else:
        effect = ((old - new).square().sum(-1) / (float(old.var(0, correction=0).sum()) or 1.0)).sqrt()
    peak = float(effect.max())
    shown = slice(max(0, end - change.count - 24), end + min(ahead, _SHOWN))
    return {
        "item": change.item,
        "to": change.to,
        "at": change.place + 1,
        "on": subject.output_name,
        "measure": "probability moved" if subject.outputs_logits else "standard deviations",
        "effect": effect.tolist(),
        "peak": peak,
        "lasts": int(np.flatnonzero(effect.numpy() > FADED * peak).max(initial=0)),
        "text": subject.tokens and labels(subject, indices[shown]),
        "text_item": [end - change.count - shown.start, end - shown.start],
    }


def labels(subject: Subject, indices: Places) -> list[str]:
    """These steps as pieces of running text."""
    assert subject.tokens
    names = (subject.tokens.names[number] for number in subject.steps.values[indices])
    return [name if name.isspace() else name + subject.tokens.separator for name in names]


def _places(subject: Subject, at: int | None) -> Places:
    """Where the item may be: at `at`, or else early in the first sequence that is about as long as any."""
    if at is not None:
        return np.array([at - 1])
    sequence = int((subject.observed >= np.quantile(subject.observed, 0.9)).argmax())
    count = 1 + min(2 * _LEAD, subject.observed[sequence] // 4)
    return subject.steps.starts[sequence] + np.arange(count // 2, count)


def _outputs(subject: Subject, steps: np.ndarray, indices: Places, last: int) -> torch.Tensor:
    batch = WindowBatch(
        np.resize(indices, (1, len(steps))), np.array([len(steps)]), np.array([len(steps) - 1])
    )
    return subject.outputs(subject.run(steps[None], batch)[0, -last:]).double()


def _of_numbers(subject: Subject, item: str | None, to: str | None, place: int) -> Change:
    if to is not None:
        raise ElmanError("--to is for models of text. A number is raised by its column's standard deviation.")
    values = subject.steps.values
    spreads = {name: float(values[:, group].std()) for name, group in subject.columns.items()}
    moving = [name for name, spread in spreads.items() if spread] or list(spreads)
    name = moving[0] if item is None else str(item)
    if name not in spreads and not subject.loss_name:  # a bare layer reads every column, so numbers are clear
        name = {str(at): column for at, column in enumerate(spreads, 1)}.get(name, name)
    if name not in spreads:
        raise ElmanError(
            f"--item must be one of the inputs, {list_columns([*spreads])}, but is {name!r:.60}."
        )
    row = values[place : place + 1].astype(np.float64)
    row[:, subject.columns[name]] += spreads[name] or 1.0
    return Change(place, 1, row, name, None)


def _of_tokens(sampler: Sampler, item: str | None, at: int | None, to: str | None) -> Change:
    subject, (names, symbols, counts) = sampler.subject, sampler.symbols
    assert subject.tokens
    text = symbols[subject.steps.values]
    if item is None:  # the rarest there
        indices = _places(subject, at)
        place, count = int(indices[counts[text[indices]].argmin()]), 1
    else:
        place, count = _find(sampler, text, str(item), (at or 1) - 1)
    old = text[place : place + count]
    new = _likeliest_others(sampler, old) if to is None else _replacement(sampler, str(to), names[old[0]])
    tokens = np.array([np.flatnonzero(symbols == one)[0] for one in new])
    before, after = (subject.tokens.separator.join(names[one] for one in some) for some in (old, new))
    return Change(place, count, tokens, before, after)


def _likeliest_others(sampler: Sampler, old: Places) -> list[int]:
    """For each symbol, the commonest other one of its kind, or else of any."""
    kinds, counts = np.array(kinds_of(sampler)), sampler.symbols.counts
    new = []
    for one in old:
        merits = counts * np.where(kinds == kinds[one], 1 + counts.sum(), 1)
        merits[one] = -1
        new.append(int(merits.argmax()))
    return new


def _replacement(sampler: Sampler, to: str, first: str) -> list[int]:
    """The symbols of `to`, in place of an item that begins with the symbol named `first`."""
    lacks_blank = re.match(r" \S", first) and not to.startswith(" ")  # a subword holds the blank before it
    new = _numbers(sampler, " " + to if lacks_blank else to)
    if not new or -1 in new:
        raise ElmanError(
            f"--to must be text of {sampler.subject.unit}s that the model knows, but is {to!r:.60}."
        )
    return new


def _find(sampler: Sampler, text: Places, item: str, start: int) -> tuple[int, int]:
    """The place and the length of the item's first occurrence that something follows."""
    for spelling in (item, " " + item):  # a subword holds the blank before it
        wanted = _numbers(sampler, spelling)
        if 0 < len(wanted) <= len(text) - start:
            indices = start + np.flatnonzero(text[start : len(text) - len(wanted) + 1] == wanted[0])
            indices = indices[(sliding_window_view(text, len(wanted))[indices] == wanted).all(1)]
            if len(indices := indices[sampler.subject.steps_after(indices) >= len(wanted)]):
                return int(indices[0]), len(wanted)
    where = f" from step {start + 1:,} on" if start else ""
    raise ElmanError(
        f"--item must be text that stands in the data{where} with more after it, in {sampler.subject.unit}s that "
        f"the model knows. Found no such {item!r:.60}."
    )


def _numbers(sampler: Sampler, text: str) -> list[int]:
    assert sampler.subject.tokens
    numbers = {name: number for number, name in enumerate(sampler.symbols.names)}
    return [numbers.get(name, -1) for name in sampler.subject.tokens.split(plain_line_ends(text))]
