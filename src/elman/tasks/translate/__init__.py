"""The translate task: one sequence into another, by an encoder and a decoder.

DATA is two files whose lines match, the source and then the target, or a table of pairs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from elman.data.line_tokenizer import tidy
from elman.data.pairs import read_sources
from elman.errors import ElmanError
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle, network, setting
from elman.runtime.search import Beam
from elman.tasks.translate.corpus import as_trained, hold_out, whole_pairs
from elman.tasks.translate.options import TranslateOptions
from elman.training.job import Job

if TYPE_CHECKING:
    from elman.tasks.translate.translator import AttentionMap, Output

OPTIONS = TranslateOptions
RANKED_BY = "chrf", max
NOT_EXPORTED = "it is an encoder, a decoder and a search, and not one network"
_MOST_MAPS = 6

Plot = Callable[[list["AttentionMap"]], None]


def prepare(data: Any, options: TranslateOptions, deadline: float) -> Job:
    train = whole_pairs(data, options.encoding, options.columns)
    if options.valid is None:
        train, valid = hold_out(train, options.valid_fraction, options.seed)
    else:
        valid = whole_pairs(options.valid, options.encoding, as_trained(train.columns), insist=False)

    from elman.tasks.translate.job import TranslateJob

    return TranslateJob(train, valid, options, deadline)


def evaluate(
    bundle: Bundle, data: Any, encoding: str, *, beam: int | None = None, length_penalty: float | None = None
) -> dict[str, Any]:
    from elman.tasks.translate.translator import Translator

    search, translator = Beam.asked_for(beam, None, length_penalty), Translator.of(bundle)
    pairs = whole_pairs(data, encoding, as_trained(translator.columns), insist=False)
    translator.note_strange(pairs.sources, pairs.lines)
    return translator.score(pairs.sources, pairs.targets, search)


def details(figures: dict[str, Any]) -> list[list[Any]]:
    names = [name for name, value in figures.items() if isinstance(value, float)]
    rows = [
        [" to ".join(map(str, sorted({one["shortest"], one["longest"]}))), *map(one.get, names), one["count"]]
        for one in figures["by_length"]
    ]
    return [[f"source {figures['length_unit']}", *names, "pairs"], *rows]


def facts(bundle: Bundle) -> dict[str, Any]:
    joints = sum(array.size for name, array in bundle.arrays.items() if name.startswith("decoder."))
    layers = sum(stack.parameter_count for stack in (bundle.stack, *bundle.stacks.values()))
    tokens = len(setting(bundle, "source.vocabulary", list[str], any_text=True))
    return {
        "layers": 1 + sum(name.startswith("decoder.") for name in bundle.stacks),
        "encoder_layers": network(bundle, "encoder", tokens=tokens).backbone_facts()["layers"],
        "bidirectional": True,
        "output_size": len(bundle.vocabulary or ()),
        "parameters": joints + layers,
        "attention": "dot" if setting(bundle, "decoder.condition", str) == "attend" else "none",
        "source_tokens": setting(bundle, "source.tokens", str),
        "source_vocabulary_size": tokens,
    }


def predict(
    bundle: Bundle,
    runtime: Runtime,
    data: Any,
    encoding: str,
    *,
    beam: int | None = None,
    n_best: int | None = None,
    length_penalty: float | None = None,
    plot: Plot | None = None,
) -> Any:
    """A list with an output for each line. With `n_best`, a DataFrame: line and rank from 1, score and output."""
    found = _translate(bundle, data, encoding, Beam.asked_for(beam, n_best, length_penalty), plot)
    if n_best is None:
        return [best.text for best, *_ in found]

    import pandas as pd

    return pd.DataFrame(_ranked(found), columns=["line", "rank", "score", "output"])


def predict_text(
    bundle: Bundle,
    runtime: Runtime,
    data: Any,
    encoding: str,
    *,
    beam: int | None = None,
    n_best: int | None = None,
    length_penalty: float | None = None,
    plot: Plot | None = None,
) -> str:
    found = _translate(bundle, data, encoding, Beam.asked_for(beam, n_best, length_penalty), plot)
    if n_best is None:
        return "".join(f"{best.text}\n" for best, *_ in found)
    return "".join(f"{line}\t{rank}\t{score:.4f}\t{text}\n" for line, rank, score, text in _ranked(found))


def _translate(bundle: Bundle, data: Any, encoding: str, beam: Beam, plot: Plot | None) -> list[list[Output]]:
    from elman.tasks.translate.translator import Translator

    translator = Translator.of(bundle)
    if plot and translator.writer.decoder.condition != "attend":
        raise ElmanError("--plot draws the attention map, and this model was trained with --attention none.")
    columns = translator.columns and as_trained(translator.columns)
    lines = [tidy(line) for line in read_sources(data, encoding, columns)]
    translator.note_strange(lines, range(1, len(lines) + 1))
    found = translator.translate(lines, beam)
    if plot:
        if not (drawn := [at for at, (best, *_) in enumerate(found) if best.tokens][:_MOST_MAPS]):
            raise ElmanError(
                "--plot needs a line that is not blank, and short enough to translate in one piece."
            )
        plot([translator.attention(at + 1, lines[at], found[at][0]) for at in drawn])
    return found


def _ranked(found: list[list[Output]]) -> list[tuple[int, int, float, str]]:
    numbered = enumerate(found, 1)
    return [(line, rank, one.score, one.text) for line, best in numbered for rank, one in enumerate(best, 1)]
