"""The probes' figures in plain words."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from elman.analysis.probe.gradient import FADED
from elman.analysis.probe.recall import SURVIVES
from elman.analysis.probe.use import TOLERANCE
from elman.wording import counted, joined

Result = dict[str, Any]
_FEW_ROWS = 5000  # a read-out that is fitted on fewer finds clearly less than the state holds
GUIDE = (
    "Each figure answers a different question, and is measured on the data given. The losses are test scores only "
    "if training saw none of it."
)


def verdict(result: Result) -> list[str]:
    """A line for each probe that has something to say. The first names what survives and what does not."""
    if result["explodes"]:
        order = [_say_gradient, _say_recall, _say_sample, _say_kinds, _say_use, _say_history]
    else:
        order = [_say_recall, _say_sample, _say_kinds, _say_use, _say_history, _say_gradient]
    lines = [line for say in (*order, _say_columns, _say_gates, _say_item) if (line := say(result))]
    if result["rows_a_step"] > 1:
        lines[0] += f" (This model reads {result['rows_a_step']:,} rows as one step.)"
    return lines


def _say_recall(result: Result) -> str:
    recall, unit = result["recall"], result["unit"]
    if result["decay"] == "none" and result["use"]["context"] == 1 and not (recall and any(recall["bits"])):
        return f"This model has no memory: nothing that came before the current {unit} reaches its output."
    if recall is None:
        short = f"The data is too short or too uniform to tell what the state holds: give thousands of varied {unit}s."
        return "" if result["explodes"] else short
    holder = "The state" if recall["of"] == "state" else "Each step's output"
    lost = (
        "Most of what is older is too compressed to survive."
        if recall["of"] == "state"
        else "The model has no state to compress them into: it keeps the inputs in its window whole."
    )
    if not recall["survives"]:
        share = max(recall["share"])
        best = f"at most {share:.0%} of any one" if share >= 0.005 else "nothing measurable of any one"
        if recall["of"] == "state" and not _kinds_differ(recall):
            seem = "seem" if recall["rows"] < _FEW_ROWS else "are"
            return f"Single inputs {seem} too compressed to survive in the state: a read-out recovers {best}."
        return f"{holder} holds little of most earlier inputs: a read-out recovers {best}."
    if recall["survives"] > (reach := remembered(result)):
        near = recall | {"held": min(recall["held"], reach), "survives": reach}
        return (
            f"{holder} holds {_held(near, unit)}. {_recovered(near)} Inputs up to {recall['survives']:,} back can be "
            "read from it too, but they no longer move it: the data is regular enough to infer them."
        )
    if recall["survives"] == recall["distances"][-1]:
        return f"{holder} holds {_held(recall, unit)}, which is as far back as was measured. {_recovered(recall)}"
    return f"{holder} holds {_held(recall, unit)}. {_recovered(recall)} {lost}"


def _recovered(recall: Result) -> str:
    distances = dict.fromkeys(distance for distance in (recall["held"], recall["survives"]) if distance)
    shares = [f"{_share_at(recall, distance):.0%} of the input {distance:,} back" for distance in distances]
    return f"A read-out recovers {joined(shares)}."


def _share_at(curve: Result, distance: int) -> float:
    return float(np.interp(distance, curve["distances"], curve["share"]))


def _say_sample(result: Result) -> str:
    recall = result["recall"]
    if not recall or recall["rows"] >= _FEW_ROWS or result["decay"] == "none":
        return ""
    return (
        f"It may hold more: the read-out had only {counted(recall['rows'], result['unit'])} to learn from, and "
        f"finds less with under {_FEW_ROWS:,}."
    )


def remembered(result: Result) -> int:
    """How far back the read-out reaches, up to where neither the gradient nor the answers do."""
    return int(min(result["recall"]["survives"], _reach(result)))


def _reach(result: Result) -> float:
    """An input from further back than this no longer moves the model."""
    return max(result["effective_context"] or math.inf, result["use"]["context"])


def _held(recall: Result, unit: str) -> str:
    held, survives = recall["held"], recall["survives"]
    shares = zip(recall["distances"], recall["share"], strict=True)
    nearest = next(distance for distance, share in shares if share >= SURVIVES)
    if nearest > 1:
        return (
            f"the {unit} {nearest} back" if nearest >= survives else f"{unit}s {nearest} to {survives} back"
        )
    if not held:
        return f"only traces of {_previous(survives, unit)}"
    well = f"{_previous(held, unit)} well"
    return f"{well}, and traces up to {survives:,} back" if survives > held else well


def _kinds_differ(recall: Result) -> bool:
    """Whether they do by more than chance, which can put like kinds on either side of a threshold."""
    shares: dict[int, list[float]] = {}
    for kind in recall["kinds"].values():
        for distance, share in zip(kind["distances"], kind["share"], strict=True):
            shares.setdefault(distance, []).append(share)
    return any(max(some) - min(some) > 1.5 * SURVIVES for some in shares.values())


def _say_kinds(result: Result) -> str:
    kinds = result["recall"]["kinds"] if result["recall"] else {}
    reaches = {name: kind["survives"] for name, kind in kinds.items()}
    if len(set(reaches.values())) < 2 or not _kinds_differ(result["recall"]):
        return ""
    most, least = max(reaches.values()), min(reaches.values())
    best, worst = (_listed([name for name in reaches if reaches[name] == one]) for one in (most, least))
    to_the_end = any(most == kind["survives"] == kind["distances"][-1] for kind in kinds.values())
    further = " or more" if to_the_end else ""

    def share(reach: int, distance: int) -> str:
        best = max(_share_at(kinds[name], distance) for name in kinds if reaches[name] == reach)
        return f"{best:.0%} recovered"

    line = (
        f"What survives longest: {best}, {counted(most, result['unit'])} back{further} ({share(most, most)})."
    )
    if most > _reach(result):
        line += " So far back, an input is more likely inferred from later ones than remembered."
    when = f"beyond {least:,} back ({share(least, least)} there)" if least else f"at once ({share(least, 1)})"
    return f"{line} What is lost first: {worst}, {when}."


def _say_use(result: Result) -> str:
    use, unit = result["use"], result["unit"]
    context, window, losses = use["context"], use["window"], _losses(use, "kept")
    if not all(map(math.isfinite, losses.values())):
        return ""  # the state overflowed
    if context == 1:
        return f"Its answers gain nothing measurable from anything before the current {unit}."
    if context == window:
        line = f"Its answers use all of the last {context:,} {unit}s, which is as far back as was measured"
    else:
        line = f"Its answers rest on the last {context:,} {unit}s"
    if use["loss"]:
        counts = {context: "those", 1: "one"} | ({window: f"{window:,}"} if context < window else {})
        line += f": the loss is {joined([f'{losses[at]:#.3g} with {name}' for at, name in counts.items()])}."
    else:
        line += f": with just one the output is off by {losses[1] ** 0.5:.2g} standard deviations"
        line += f", and with those by {losses[context] ** 0.5:.2g}." if context < window else "."
    if use["loss"] and losses[1] - use["loss"] <= 2 * use["kept"][0]["error"]:
        line += f" On {counted(use['cases'], 'answer')}, that difference is within the noise."
    if use["gain_beyond_window"]:
        line += f" Still older inputs lower the loss by a further {use['gain_beyond_window']:.2g}."
    return line + _say_order(use)


def _say_order(use: Result) -> str:
    order, shuffled = use["order_context"], _losses(use, "shuffled")
    if order == 1:
        return " Shuffling the earlier ones makes no measurable difference."
    if order >= use["context"]:
        return ""
    return (
        f" Order matters only within the last {order:,}: the loss is {shuffled[order]:#.3g} with the older ones "
        f"shuffled, and {shuffled[1]:#.3g} with all shuffled."
    )


def _say_history(result: Result) -> str:
    use, losses = result["use"], _losses(result["use"], "kept")
    if result["history"] == 1 or not all(map(math.isfinite, losses.values())):
        return ""
    history = counted(result["history"], history_unit(result))
    if use["needed"] == use["window"]:
        return f"Give it at least {history} of history, and more if you have it."
    if not use["loss"]:
        return f"Give it at least {history} of history."
    reason = " The extra ones warm its state up." if use["needed"] > use["context"] else ""
    return (
        f"Give it at least {history} of history: the loss is then {losses[use['needed']]:#.3g}, at most "
        f"{TOLERANCE:.0%} above that with the whole window.{reason}"
    )


def _say_columns(result: Result) -> str:
    columns = result["columns"] or []
    used = [column for column in columns if column["reach"] is not None]
    if len(columns) < 2 or not used:
        return ""

    def said(column: Result) -> str:
        reach, unit = column["reach"], result["unit"]
        back = f"up to {counted(reach, unit)} back" if reach else f"the current {unit} only"
        return f"{_listed([column['name']])} ({_percent(column['share'])}, {back})"

    unused = [column["name"] for column in columns if column["share"] < 0.005]
    line = f"The columns that matter most: {joined([*map(said, used[:4])])}."
    return line + (f" It makes no measurable use of {_listed(unused)}." if unused else "")


def history_unit(result: Result) -> str:
    return "row" if result["rows_a_step"] > 1 else result["unit"]


def _losses(use: Result, ablation: str) -> dict[int, float]:
    return {point["last"]: point["loss"] for point in use[ablation]} | {use["window"]: use["loss"]}


def _say_gradient(result: Result) -> str:
    gradient, sentences = result["gradient"], [_decay(result)]
    if bound := gradient["bound"]:
        sentences.append(f"The Elman bound allows {shown_rate(bound['rate'])} per step.")
    if gradient["any_path"]:
        back = min(result["effective_context"] or result["window"], result["window"])
        sentences.append(
            "The model also reads earlier steps directly, by pooling or attention: with those paths, the gradient "
            f"{counted(back, result['unit'])} back is {_percent(gradient['any_path'][back])}."
        )
    return " ".join(sentences)


def _decay(result: Result) -> str:
    unit, context, gradient = result["unit"], result["effective_context"], result["gradient"]
    if result["decay"] == "none":
        return f"No gradient reaches an earlier {gradient['of']}."
    rate, last = f"gamma = {shown_rate(result['gamma'])} per step", gradient["norm"][-1]
    back = f"{counted(result['window'], unit)} back"
    if result["explodes"]:
        return (
            f"The gradient explodes: {back} it is {last:.3g} times as large ({rate}), so a small change long ago "
            "can dominate the output."
        )
    if result["outlasts_window"]:
        still = f"The gradient outlasts the window: {back} it is still {last:.0%}"
        if not context:
            return f"{still}, and not fading."
        rough = "" if result["exponential"] else " Its decay is not exponential, so that is rough."
        return f"{still}. At its fitted rate ({rate}) it would fall to 1% at {context:,}.{rough}"
    manner = {
        "exponential": f"It fades exponentially ({rate}).",
        "cliff": "It is not exponential: it ends at a cliff.",
        "slow tail": f"It is not exponential: it drops fast, then has a slow tail ({rate} overall).",
        "irregular": f"It is not exponential ({rate} overall).",
    }[result["decay"]]
    return f"The effective context is {counted(context, unit)}: there the gradient falls to 1%. {manner}"


def _say_gates(result: Result) -> str:
    if not (forget := result["gates"]["forget"]):
        return ""
    one = max(forget, key=lambda state: state["median"])
    where = f" in layer {one['layer']}" if any(state["layer"] > 1 for state in forget) else ""
    return (
        f"A typical unit of the state {one['state']}{where} forgets half of its value in {_steps(one['median'])} "
        f"{result['unit']}s, and the slowest in {_steps(one['longest'])}."
    )


def _say_item(result: Result) -> str:
    item, unit = result["item"], result["unit"]
    old, lasts = f"{item['item']!r:.40}", item["lasts"]
    change = (
        f"Changing {old} to {item['to']!r:.40}" if item["to"] else f"Raising {old} by a standard deviation"
    )
    change += f" at step {item['at']:,}"
    if not item["peak"]:
        return f"{change} does not move {item['on']}."

    def size(effect: float) -> str:
        if item["measure"] == "probability moved":
            return f"{_percent(effect)} of the probability"
        return f"{effect:.2g} standard deviations"

    effect, peak = item["effect"], item["peak"]
    if peak < FADED:
        return f"{change} hardly moves {item['on']}: by {size(peak)} at most."
    if not lasts:
        return f"{change} moves {item['on']} by {size(peak)}, at that step alone."
    later = effect.index(peak)
    line = f"{change} moves {item['on']} by {size(peak)} {f'{counted(later, unit)} later' if later else 'at once'}"
    if lasts > later:
        line += f", and still by {size(effect[lasts])} {counted(lasts, unit)} later"
    return line + (", which is as far as it was followed." if lasts == len(effect) - 1 else ".")


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def shown_rate(rate: float) -> str:
    """With enough digits to tell it from 1."""
    return f"{rate:.5f}" if 0 < abs(1 - rate) < 0.005 else f"{rate:.3f}"


def _previous(count: int, unit: str) -> str:
    return f"the previous {unit}" if count == 1 else f"the previous {count:,} {unit}s"


def _steps(count: float) -> str:
    if count < 10:
        return f"{count:.2g}" if count < 0.95 else f"{count:.1f}"
    return f"{count:,.0f}" if count < 1e5 else "over 100,000"


def _listed(names: list[str]) -> str:
    names = [name if name.isprintable() and len(name) <= 40 else f"{name!r:.40}" for name in names]
    names = names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"]
    return joined(names)
