"""Perturbs one input, the item, and follows the difference that this makes to the later outputs."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from elman.analysis.probe.gradient import FADED
from elman.analysis.probe.sampling import Sampler, kinds_of
from elman.analysis.probe.use import predictions
from elman.data.ragged import Places
from elman.data.tables import list_columns
from elman.data.text import plain_line_ends
from elman.errors import ElmanError
from elman.tasks.subject import Subject, WindowBatch

_WARM_UP = 32  # steps before a default item, so that the state is no longer empty
_CANDIDATE_TOKENS, _CASES_A_TOKEN = 16, 16
_SHOWN_BEFORE, _SHOWN_AFTER = 24, 160  # tokens around the item, in the report


@dataclass(frozen=True)
class Perturbation:
    index: int  # of the first step that is replaced
    count: int
    inputs: np.ndarray  # that replace those steps
    item: str
    to: str | None  # None for a column, which is raised by its standard deviation


def candidates(sampler: Sampler, item: str | None, at: int | None, to: str | None) -> list[Perturbation]:
    """The perturbation that the user asked for or, without an item, those from which to choose."""
    subject = sampler.subject
    total = len(subject.steps.values)
    if at is not None and not (isinstance(at, int | np.integer) and 1 <= at < total):
        raise ElmanError(
            f"--at counts the data's {subject.unit}s, from 1 to {total - 1:,}, but is {at!r:.40}."
        )
    found = _of_tokens(sampler, item, at, to) if subject.tokens else _of_columns(subject, item, at, to)
    if subject.steps_after(np.array([found[0].index + found[0].count - 1]))[0] < 1:
        raise ElmanError(
            f"Nothing follows {found[0].item!r:.60} in its sequence. Choose an earlier --item or --at."
        )
    return found


def most_important(
    sampler: Sampler, choices: list[Perturbation], context: int, columns: list[dict[str, Any]] | None
) -> Perturbation:
    """The one whose input moves the loss most, or the output of a network that has no loss."""
    if len(choices) == 1:
        return choices[0]
    if columns:
        return min(choices, key=lambda one: [column["name"] for column in columns].index(one.item))
    importances = [_token_importance(sampler.subject, one, context) for one in choices]
    return choices[int(np.nan_to_num(importances).argmax())]


def measure_item(sampler: Sampler, perturbation: Perturbation, reach: int) -> dict[str, Any]:
    """Distance 0 is the item's last step."""
    subject, count = sampler.subject, perturbation.count
    last = np.array([perturbation.index + count - 1])
    ahead = min(sampler.farthest if sampler.given_window else reach, int(subject.steps_after(last)[0]))
    batch = subject.batch(last, min(reach, 512) + count, ahead + subject.lookahead)
    indices, end = batch.indices[0], int(batch.query[0]) + 1
    inputs = subject.steps.values[indices]
    perturbed = np.concatenate([inputs[: end - count], perturbation.inputs, inputs[end:]])
    old, new = (
        _outputs(subject, one, indices, len(indices) - end + 1)[: ahead + 1] for one in (inputs, perturbed)
    )
    finite = int(torch.cat([old, new], 1).isfinite().all(1).cumprod(0).sum())  # a state may overflow
    old, new = (outputs[: max(1, finite)].nan_to_num(0, 0, 0) for outputs in (old, new))
    if subject.outputs_logits:  # the total variation distance
        effect = ((old.softmax(-1) - new.softmax(-1)).abs().sum(-1) / 2).numpy()
    else:
        effect = ((old - new).square().sum(-1) / _output_variance(sampler, reach)).sqrt().numpy()
    shown = slice(max(0, end - count - _SHOWN_BEFORE), end + min(ahead, _SHOWN_AFTER))
    return {
        "item": perturbation.item,
        "to": perturbation.to,
        "at": perturbation.index + 1,
        "on": subject.output_name,
        "measure": "probability moved" if subject.outputs_logits else "standard deviations",
        "effect": effect.tolist(),
        "peak": float(effect.max()),
        "lasts": int(np.flatnonzero(effect > FADED * effect.max()).max(initial=0)),
        "text": subject.tokens and running_text(subject, indices[shown]),
        "text_item": [end - count - shown.start, end - shown.start],
    }


def running_text(subject: Subject, indices: Places) -> list[str]:
    """The tokens at these steps, as pieces that join into a text."""
    assert subject.tokens
    names = (subject.tokens.names[token] for token in subject.steps.values[indices])
    return [name if name.isspace() else name + subject.tokens.separator for name in names]


def _outputs(subject: Subject, inputs: np.ndarray, indices: Places, last: int) -> torch.Tensor:
    T = len(inputs)
    batch = WindowBatch(np.resize(indices, (1, T)), np.array([T]), np.array([T - 1]))
    return subject.outputs(subject.run(inputs[None], batch)[0, -last:]).double()


def _output_variance(sampler: Sampler, reach: int) -> float:
    """Over windows from all of the data: the item's own stretch may be too short or too calm to set the scale."""
    subject, batch = sampler.subject, sampler.batch(reach, 16)
    observed = np.arange(batch.indices.shape[1]) <= batch.query[:, None]
    outputs = subject.outputs(subject.read(batch)[torch.as_tensor(observed)]).double()
    finite = outputs[outputs.isfinite().all(1)]
    return (float(finite.var(0, correction=0).sum()) if len(finite) else 0.0) or 1.0


def _default_indices(subject: Subject, at: int | None) -> Places:
    """Where the item may be: at `at`, or else early in the first of the longest sequences."""
    if at is not None:
        return np.array([at - 1])
    sequence = int((subject.observed >= np.quantile(subject.observed, 0.9)).argmax())
    length = int(subject.observed[sequence])
    first = max(min(_WARM_UP, length // 8), min(subject.prefix, length - 2))
    return subject.steps.starts[sequence] + np.arange(first, max(first + 1, min(2 * _WARM_UP, length // 2)))


def _of_columns(subject: Subject, item: str | None, at: int | None, to: str | None) -> list[Perturbation]:
    if to is not None:
        raise ElmanError("--to is for models of text. A number is raised by its column's standard deviation.")
    values, index = subject.steps.values, int(_default_indices(subject, at)[0])
    deviations = {name: float(values[:, features].std()) for name, features in subject.columns.items()}
    if item is None:
        names = [name for name, deviation in deviations.items() if deviation] or list(deviations)[:1]
    elif str(item) in deviations:
        names = [str(item)]
    else:  # only a bare layer reads every column of its table, so only there is a column's number unambiguous
        numbered = {} if subject.loss_name else {str(at): name for at, name in enumerate(deviations, 1)}
        if str(item) not in numbered:
            raise ElmanError(
                f"--item must be one of the inputs, {list_columns([*deviations])}, but is {str(item)!r:.60}."
            )
        names = [numbered[str(item)]]

    def raised(name: str) -> Perturbation:
        row = values[index : index + 1].astype(np.float64)
        row[:, subject.columns[name]] += deviations[name] or 1.0
        return Perturbation(index, 1, row, name, None)

    return list(map(raised, names))


def _of_tokens(sampler: Sampler, item: str | None, at: int | None, to: str | None) -> list[Perturbation]:
    subject, (names, symbols, counts) = sampler.subject, sampler.symbols
    assert subject.tokens
    text, separator = symbols[subject.steps.values], subject.tokens.separator
    if item is None:
        indices = _default_indices(subject, at)
        rarest = indices[np.argsort(counts[text[indices]], kind="stable")[:_CANDIDATE_TOKENS]]
        spans = [(int(index), 1) for index in rarest]
    else:
        spans = [_find(sampler, text, str(item), (at or 1) - 1)]
    kinds = np.array(kinds_of(sampler))

    def replaced(index: int, count: int) -> Perturbation:
        old = text[index : index + count]
        if to is None:
            new = [_commonest_other(one, kinds, counts) for one in old]
        else:
            new = _replacement(sampler, str(to), names[old[0]])
        tokens = np.array([np.flatnonzero(symbols == one)[0] for one in new])
        before, after = (separator.join(names[one] for one in some) for some in (old, new))
        return Perturbation(index, count, tokens, before, after)

    return [replaced(*span) for span in spans]


def _token_importance(subject: Subject, perturbation: Perturbation, context: int) -> float:
    """How far the predictions that follow the token move when it is replaced."""
    index = perturbation.index
    end = index + int(subject.steps_after(np.array([index]))[0])
    later = subject.scored[slice(*np.searchsorted(subject.scored, [index, end], "right"))][:context]
    if not len(later):
        return 0.0
    later = later[:: -(-len(later) // _CASES_A_TOKEN)]
    batch = subject.batch(later, int(later[-1]) - index + _WARM_UP)

    def replaced(part: WindowBatch) -> np.ndarray:
        return np.where(part.indices == index, perturbation.inputs[0], subject.steps.values[part.indices])

    return _distance(predictions(subject, batch, replaced), predictions(subject, batch))


def _distance(a: np.ndarray, b: np.ndarray) -> float:
    with np.errstate(invalid="ignore"):  # an exploding state gives inf - inf
        return float(np.abs(a - b).mean())


def _commonest_other(symbol: int, kinds: np.ndarray, counts: Places) -> int:
    """The commonest other symbol of the same kind, or else of any kind."""
    priority = counts * np.where(kinds == kinds[symbol], 1 + counts.sum(), 1)
    priority[symbol] = -1
    return int(priority.argmax())


def _replacement(sampler: Sampler, to: str, first: str) -> list[int]:
    """The symbols of `to`, in place of an item that begins with the symbol named `first`."""
    lacks_space = re.match(r" \S", first) and not to.startswith(" ")  # a subword includes its leading space
    new = _tokenize(sampler, " " + to if lacks_space else to)
    if not new or -1 in new:
        raise ElmanError(
            f"--to must be text of {sampler.subject.unit}s that the model knows, but is {to!r:.60}."
        )
    return new


def _find(sampler: Sampler, text: Places, item: str, start: int) -> tuple[int, int]:
    """The index and the length of the item's first occurrence that has something after it."""
    for spelling in (item, " " + item):  # a subword includes its leading space
        wanted = _tokenize(sampler, spelling)
        if 0 < len(wanted) <= len(text) - start:
            indices = start + np.flatnonzero(text[start : len(text) - len(wanted) + 1] == wanted[0])
            indices = indices[(sliding_window_view(text, len(wanted))[indices] == wanted).all(1)]
            if len(indices := indices[sampler.subject.steps_after(indices) >= len(wanted)]):
                return int(indices[0]), len(wanted)
    where = f" from step {start + 1:,} on" if start else ""
    raise ElmanError(
        f"--item must be text that occurs in the data{where} with more after it, in {sampler.subject.unit}s that "
        f"the model knows. Found no such {item!r:.60}."
    )


def _tokenize(sampler: Sampler, text: str) -> list[int]:
    """As indices into `sampler.symbols`, with -1 for an unknown token."""
    assert sampler.subject.tokens
    numbers = {name: number for number, name in enumerate(sampler.symbols.names)}
    return [numbers.get(name, -1) for name in sampler.subject.tokens.split(plain_line_ends(text))]
