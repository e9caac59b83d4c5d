"""The built-in tasks of a trip. Each is an ordinary generator, written as a user's own would be.

A generator gives one sample: the inputs, and the answers that are due at its last steps. In all of them the
`distance` steps up to the first answer tell nothing of the answers, and the step before those is needed.
`start` steps that do not matter come first.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

Sample = tuple[Any, Any]
SYMBOLS = 8  # tokens below this are to be remembered, and as many again are noise
ASK = 2 * SYMBOLS  # this token and those above it are questions and keys
KINDS = 4  # of bracket: token k opens one, and KINDS + k closes it
LETTER = 2 * KINDS
_STEPS_PER_ITEM = 4  # steps an item, where items are scattered
_INNER_DEPTH = 2  # of the brackets that open and close on the way


def recall(distance: int, rng: Generator, items: int = 1, start: int = 0) -> Sample:
    """Symbols in a row, noise, and a question that asks for one of them by its place."""
    inputs = _noise(rng, start + items + distance)
    inputs[start : start + items] = rng.integers(SYMBOLS, size=items)
    asked = rng.integers(items)
    inputs[-1] = ASK + asked
    return inputs, inputs[start + asked]


def copy(distance: int, rng: Generator, items: int = 3, start: int = 0) -> Sample:
    """Symbols in a row, noise, and a prompt for each symbol in turn."""
    return _copied(distance, rng, start + np.arange(items))


def selective_copy(distance: int, rng: Generator, items: int = 3, start: int = 0) -> Sample:
    """As copy, with the symbols scattered among noise."""
    return _copied(distance, rng, start + _scattered(rng, items))


def adding(distance: int, rng: Generator, items: int = 2, start: int = 0) -> Sample:
    """A number from 0 to 1 and a mark at each step. The answer is the sum of the marked numbers."""
    places = start + _scattered(rng, items)
    inputs = np.zeros((places[-1] + 1 + distance, 2), np.float32)
    inputs[:, 0] = rng.random(len(inputs))
    inputs[places, 1] = 1
    return inputs, inputs[places, 0].sum()


def associative_recall(distance: int, rng: Generator, items: int = 2, start: int = 0) -> Sample:
    """Pairs of a key and a symbol in any order, noise, and one of the keys. The answer is its symbol."""
    keys, symbols = ASK + rng.permutation(items), rng.integers(SYMBOLS, size=items)
    inputs = _noise(rng, start + 2 * items + distance)
    inputs[start : start + 2 * items] = np.stack([keys, symbols], 1).ravel()
    asked = rng.integers(items)
    inputs[-1] = keys[asked]
    return inputs, symbols[asked]


def parity(distance: int, rng: Generator, start: int = 0) -> Sample:
    """Bits. The answer says whether the number of ones is odd."""
    # Fair bits alone give a gradient nothing to follow, so three samples in four have few ones.
    share = min(0.5, (0, 0.5, 2, distance)[rng.integers(4)] / distance)
    bits = rng.random(start + 1 + distance) < share
    bits[:start], bits[start] = False, rng.integers(2)
    return bits, bits.sum() % 2


def brackets(distance: int, rng: Generator, items: int = 1, start: int = 0) -> Sample:
    """Brackets left open, among others that close. The answers are the kinds that balance the string."""
    kinds = rng.integers(KINDS, size=items)
    inputs = _balanced(rng, start)
    for kind in kinds:
        inputs += [*_balanced(rng, int(rng.integers(_STEPS_PER_ITEM))), kind]
    return [*inputs, *_balanced(rng, distance - 1), *[LETTER + 1] * items], kinds[::-1]


def _noise(rng: Generator, steps: int) -> np.ndarray:
    return rng.integers(SYMBOLS, ASK, steps)


def _scattered(rng: Generator, items: int) -> np.ndarray:
    return np.sort(rng.permutation(_STEPS_PER_ITEM * items)[:items])


def _copied(distance: int, rng: Generator, places: np.ndarray) -> Sample:
    inputs = _noise(rng, places[-1] + distance + len(places))
    inputs[places] = rng.integers(SYMBOLS, size=len(places))
    inputs[-len(places) :] = ASK
    return inputs, inputs[places]


def _balanced(rng: Generator, steps: int) -> list[int]:
    """Letters, and brackets that all close."""
    tokens: list[int] = []
    unclosed: list[int] = []
    for left, draw in zip(range(steps, 0, -1), rng.integers(3 * KINDS, size=steps).tolist(), strict=True):
        move, kind = divmod(draw, KINDS)
        if unclosed and (move == 0 or left == len(unclosed)):
            tokens.append(KINDS + unclosed.pop())
        elif move == 1 and len(unclosed) < min(_INNER_DEPTH, left - 1):
            unclosed.append(kind)
            tokens.append(kind)
        else:
            tokens.append(LETTER)
    return tokens


# name: (generator, how many values an answer takes, all equally likely, if that is so)
BUILT_IN: dict[str, tuple[Callable[..., Sample], int | None]] = {
    "recall": (recall, SYMBOLS),
    "copy": (copy, SYMBOLS),
    "adding": (adding, None),
    "selective_copy": (selective_copy, SYMBOLS),
    "associative_recall": (associative_recall, SYMBOLS),
    "parity": (parity, 2),
    "brackets": (brackets, KINDS),
}
# A lookup gives almost no gradient until keys, values and queries all work, and noise drowns the little there is.
WITH_CURRICULUM = ("associative_recall",)
