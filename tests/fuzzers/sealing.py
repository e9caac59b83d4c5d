"""Opens a model file, changes it, and seals it again with a true checksum, as a stranger's program might."""

import copy
import json

import numpy as np
import safetensors.numpy

from elman.runtime import container

WORDS = ["", " ", "x", "\n", "\0", "\x1b[2J\x9b", "\ud800", "%Q%", "%Y%Y", "{0}$^$", "*/", "../x", "a" * 5000]
NUMBERS = [-3, -2, -1, 0, 1, 2, 3, 5, 7, 70_000, 2**20, 2**31, 2**63, 10**30, 10**400]
FLOATS = [0.0, -1.0, 0.5, 1e-320, 1e-9, 1e18, 1e308, float("nan"), float("inf"), -float("inf")]
OTHERS = [None, True, False, [], [0], [""], [[]], [None], {}, {"": 0}, {"x": []}]
_TYPES = ["bool", "int8", "uint8", "int64", "uint64", "float16", "float32", "float64", "complex64"]
_VALUES = [0, -1, 1e-40, 1e6, 1e19, 3e38, np.nan, np.inf]


def opened(path, key="elman"):
    with safetensors.safe_open(path, "numpy") as handle:
        arrays = {name: handle.get_tensor(name) for name in handle.keys() if name != "sha256"}  # noqa: SIM118
        return json.loads(handle.metadata()[key]), arrays


def seal(path, description, arrays, key="elman"):
    text = json.dumps(description)
    arrays = {name: array.copy(order="C") for name, array in arrays.items()}
    path.write_bytes(
        safetensors.numpy.save(arrays | {"sha256": container._checksum(text, arrays)}, {key: text})
    )


def somewhere(holder, chance):
    """A place in a JSON value, found by descent, so that a long list is no likelier than its neighbours."""
    key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    inner = holder[key]
    if inner and isinstance(inner, dict | list) and chance.random() < 0.8:
        return somewhere(inner, chance)
    return holder, key


def mutate(value, chance, words=()):
    """Replaces, removes, repeats or renames one part of a JSON value. Most replacements keep the type."""
    if not value:
        return
    (holder, key), (other, other_key) = somewhere(value, chance), somewhere(value, chance)
    old, draw = holder[key], chance.random()
    alike = {str: [*WORDS, *words], int: NUMBERS, float: FLOATS, bool: [not old]}.get(type(old))
    if draw < 0.12:
        del holder[key]
    elif draw < 0.2 and isinstance(holder, list):
        holder.insert(key, copy.deepcopy(old))
    elif draw < 0.2:
        holder[chance.choice(WORDS)] = holder.pop(key) if chance.random() < 0.5 else copy.deepcopy(old)
    elif draw < 0.35:
        holder[key] = copy.deepcopy(other[other_key])
    elif draw < 0.75 and alike:
        holder[key] = chance.choice(alike)
    else:
        holder[key] = copy.deepcopy(chance.choice(chance.choice([WORDS, NUMBERS, FLOATS, OTHERS, OTHERS])))


def mutate_array(arrays, name, chance):
    """Changes its values, its type or its shape, or removes it."""
    old = np.atleast_1d(arrays.pop(name))
    filled = old.astype(np.complex128).ravel()
    filled[:: chance.choice([1, 3, 1000])] = chance.choice(_VALUES)
    with np.errstate(all="ignore"):
        shapes = [old[:0], old[..., :0], old[1:], old[..., 1:], old.T, old[None], old.ravel(), old[::-1]]
        shapes += [np.concatenate([old, old]), np.zeros((), old.dtype), np.zeros((2**40, 0), old.dtype)]
        draw = chance.random()
        if draw < 0.4:
            arrays[name] = filled.real.astype(old.dtype).reshape(old.shape)
        elif draw < 0.6:
            arrays[name] = old.real.astype(chance.choice(_TYPES))
        elif draw < 0.92:
            arrays[name] = chance.choice(shapes)
