"""How well a saved text model predicts a text."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from elman.data.text import read_in_pieces
from elman.data.vocabulary import Vocabulary
from elman.errors import ElmanError
from elman.models.running import runtime_for
from elman.runtime.model_file import Bundle
from elman.tasks.text.corpus import TokenFile
from elman.tasks.text.ngram import NGram

_SCORES_AT_ONCE = 1 << 22  # tokens times vocabulary: bounds the memory that scoring takes


def evaluate(bundle: Bundle, data: Any, encoding: str) -> dict[str, Any]:
    vocabulary = Vocabulary.saved(bundle.vocabulary, bundle.settings)
    return score(bundle, TokenFile(read_in_pieces(data, encoding), vocabulary, "The text"))


def score(bundle: Bundle, tokens: TokenFile) -> dict[str, Any]:
    """Reads the tokens as one stream from an empty state, and scores every one after the first."""
    vocabulary = tokens.vocabulary
    if len(tokens) < 2:
        raise ElmanError(
            f"Scoring needs at least 2 {vocabulary.tokenizer.unit}s, but the text has {len(tokens)}."
        )
    stream, total = runtime_for(bundle.stack).stream(), 0.0
    size = max(1, _SCORES_AT_ONCE // len(vocabulary))
    for start in range(0, len(tokens) - 1, size):
        block = tokens[start : start + size + 1]
        total -= stream.feed(block[:-1])[np.arange(len(block) - 1), block[1:]].sum(dtype=np.float64)
    figures = _figures(total / (len(tokens) - 1)) | {
        "count": len(tokens) - 1,
        "unknown": tokens.unseen,
        "unit": vocabulary.tokenizer.unit + "s",
    }
    if ngram := NGram.saved(bundle):
        figures["baseline"] = {"name": ngram.name, **_figures(ngram.total_loss(tokens) / (len(tokens) - 1))}
    return figures


def _figures(loss: float) -> dict[str, Any]:
    with np.errstate(over="ignore"):
        return {"loss": float(loss), "bits": float(loss / math.log(2)), "perplexity": float(np.exp(loss))}
