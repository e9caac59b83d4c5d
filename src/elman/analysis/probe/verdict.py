"""The probes' figures in plain words."""

from __future__ import annotations

import math
from typing import Any

from elman.analysis.probe.recall import SURVIVES
from elman.wording import counted, joined

Result = dict[str, Any]
_FEW_ROWS = 5000  # a read-out that is fitted on fewer finds plainly less than the state holds
GUIDE = (
    "Each figure answers a different question. For how much history to give the model, go by what its answers "
    "rest on."
)


def verdict(result: Result) -> list[str]:
    """A line for each probe that has something to say. The first names what survives and what does not."""
    if result["explodes"]:
        order = [_say_gradient, _say_recall, _say_sample, _say_kinds, _say_use]
    else:
        order = [_say_recall, _say_sample, _say_kinds, _say_use, _say_gradient]
    lines = [line for say in (*order, _say_gates, _say_item) if (line := say(result))]
    if result["rows_a_step"] > 1:
        lines[0] += f" (This model reads {result['rows_a_step']:,} rows as one step.)"
    return lines


def _say_recall(result: Result) -> str:
    recall, unit = result["recall"], result["unit"]
    if result["decay"] == "none" and result["use"]["context"] == 1 and not (recall and any(recall["bits"])):
        return f"This model has no memory: nothing that came before the current {unit} reaches its output."
    if recall is None:
        short = f"The data is too short or too even to tell what the state holds: give thousands of varied {unit}s."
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
            f"{holder} holds {_held(near, unit)}. Inputs up to {recall['survives']:,} back can be read from it too, "
            "but they no longer move it: the data is regular enough to infer them."
        )
    if recall["survives"] == recall["distances"][-1]:
        return f"{holder} holds {_held(recall, unit)}, which is as far back as was measured."
    return f"{holder} holds {_held(recall, unit)}. {lost}"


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
    line = f"What survives longest: {best}, {counted(most, result['unit'])} back{further}."
    if most > _reach(result):
        line += " So far back, an input is more likely inferred from later ones than remembered."
    return f"{line} What is lost first: {worst}, {f'beyond {least:,} back' if least else 'at once'}."


def _say_use(result: Result) -> str:
    use, unit = result["use"], result["unit"]
    context, losses = use["context"], {one["last"]: one["loss"] for one in use["kept"]}
    if not all(map(math.isfinite, losses.values())):
        return ""  # the state overflowed
    if context == 1:
        return f"Its answers gain nothing measurable from anything before the current {unit}."
    if context == use["window"]:
        line = f"Its answers use all of the last {context:,} {unit}s, which is as far back as was measured."
    elif use["loss"]:
        line = (
            f"Its answers rest on the last {context:,} {unit}s: the loss is {losses[context]:#.3g} with those, "
            f"{losses[1]:#.3g} with one and {use['loss']:#.3g} with {use['window']:,}."
        )
    else:
        line = f"Its output rests on the last {context:,} {unit}s: older ones move it little."
    if use["order_context"] == 1:
        return f"{line} Shuffling the earlier ones makes no measurable difference."
    if use["order_context"] < context:
        return f"{line} Order matters only within the last {use['order_context']:,}."
    return line


def _say_gradient(result: Result) -> str:
    gradient, sentences = result["gradient"], [_decay(result)]
    if bound := gradient["bound"]:
        sentences.append(f"The Elman bound allows {shown_rate(bound['rate'])} a step.")
    if gradient["any_path"]:
        sentences.append("The model also reads earlier steps directly, past the state.")
    return " ".join(sentences)


def _decay(result: Result) -> str:
    unit, context, gradient = result["unit"], result["effective_context"], result["gradient"]
    if result["decay"] == "none":
        return f"No gradient reaches an earlier {gradient['of']}."
    rate, last = f"gamma = {shown_rate(result['gamma'])} a step", gradient["norm"][-1]
    back = f"{counted(result['window'], unit)} back"
    if result["explodes"]:
        return (
            f"The gradient explodes: {back} it is {last:.3g} times as large ({rate}), so a small change long ago "
            "can rule the output."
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
    if not lasts:
        return f"{change} moves {item['on']} at that step alone."
    further = ", as far as it was followed" if lasts == len(item["effect"]) - 1 else ""
    return f"{change} still moves {item['on']} {counted(lasts, unit)} later{further}."


def shown_rate(rate: float) -> str:
    """With enough figures to tell it from 1."""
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
