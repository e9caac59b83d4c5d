"""What follows a prompt: drawn token by token, or found by a beam search."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from elman.data.text import plain_line_ends
from elman.data.vocabulary import UNKNOWN, Vocabulary
from elman.errors import ElmanError
from elman.options import check_whole
from elman.runtime import Runtime
from elman.runtime.search import Beam, Sampler
from elman.training.options import MAX_SEED

log = logging.getLogger("elman")


def write(
    vocabulary: Vocabulary,
    runtime: Runtime,
    prompt: str,
    length: int,
    *,
    temperature: float,
    top_k: int | None,
    top_p: float | None,
    seed: int | None,
    beam: int | None,
) -> Iterator[str]:
    """The text of each of `length` tokens."""
    sampler = Sampler((UNKNOWN,), temperature, top_k, top_p)
    if length is None:  # which `islice` would take for no end
        raise ElmanError("--length must be a whole number, not None.")
    length, seed = check_whole("length", length, 0, sys.maxsize), check_whole("seed", seed, 0, MAX_SEED)
    if beam is not None and (top_k or top_p):
        raise ElmanError(
            "--beam searches for the likeliest text, and --top-k and --top-p draw one. Give either."
        )
    if not isinstance(prompt, str):
        raise ElmanError(f"The prompt must be one string, not a {type(prompt).__name__}.")
    prompt = plain_line_ends(prompt)
    if unseen := vocabulary.unseen(prompt):
        log.warning(vocabulary.describe_unseen(unseen, "The prompt"))
    if vocabulary.tokenizer.settings["tokens"] == "bpe" and re.search(r"\S $", prompt[-2:]):
        log.warning(
            "A blank belongs to the subword after it, so a prompt does better without one at its end."
        )
    stream = runtime.stream()
    *earlier, last = vocabulary.encode(prompt).tolist() or [vocabulary.opening]
    for token in earlier:
        stream.step(token)
    scores = stream.step(last)
    if beam is not None:
        return vocabulary.decode(_likeliest(Beam(beam), stream, scores, length), after=prompt)
    tokens = sampler.sample(stream.step, scores, np.random.default_rng(seed))
    return vocabulary.decode(islice(tokens, length), after=prompt)


def _likeliest(beam: Beam, stream: Any, scores: np.ndarray, length: int) -> list[int]:
    streams = [stream]

    def step(parents: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        streams[:] = [streams[parent].copy() for parent in parents]
        return np.stack([one.step(token) for one, token in zip(streams, tokens.tolist(), strict=True)])

    return beam.search(step, scores[None], [length], banned=[UNKNOWN])[0][0].tokens
