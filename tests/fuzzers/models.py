"""A tiny model of some task, with a true checksum and wrong contents, is given to the commands."""

import copy

import numpy as np
from random_networks import CELLS

import elman
from elman.runtime.architectures import FeedforwardDesign, TransformerDesign
from elman.runtime.model_file import read, write
from elman.runtime.network import BaselineLayer, Layer, Network, Step
from elman.runtime.network import linear as linear_layer
from elman.runtime.serialize import pack, unpack
from fuzzers.commands import command, originals, uses
from fuzzers.sealing import mutate, mutate_array, opened, seal

_WORDS = [
    "char",
    "word",
    "bpe",
    "init",
    "step",
    "clock",
    "months",
    "numbers",
    "wide",
    "lists",
    "file",
    "sold",
]
# How often each command is tried.
_ODDS = {"info": 1, "info as JSON": 0.2, "eval": 0.7, "predict": 0.7, "generate": 0.3, "search": 0.2}
_ODDS |= {"stream": 0.5, "C": 0.15, "ONNX": 0.1, "probe": 0.25, "page": 0.005}
_ONLY = dict.fromkeys(["generate", "search"], ("text",))
_ONLY |= dict.fromkeys(["stream", "C", "ONNX"], ("text", "layer", "regress", "forecast"))


def case(chance, folder):
    name = chance.choice([name for name in originals() if "rival" not in name or chance.random() < 0.4])
    description, arrays, _ = originals()[name]
    description, arrays, path = copy.deepcopy(description), dict(arrays), folder / "a.elman"
    changes = [_setting] * 8 * bool(description["settings"]) + [_array, _network] * 3 + [_weight] * 2
    chosen = chance.choices([*changes, _layout, _task], k=chance.choice([1, 1, 2]))
    if _network in chosen or chance.random() < 0.5:  # in today's format
        seal(path, description, arrays)
        write(path, read(path))
        description, arrays = opened(path)
    for change in sorted(chosen, key=[_network, _weight, _array, _setting, _task, _layout].index):
        change(description, arrays, chance)
    seal(path, description, arrays)
    try:
        read(path)
    except elman.ElmanError:
        return False
    commands, given = uses(name, path, folder)
    tried = [use for use in _ODDS if chance.random() < _ODDS[use]]
    if description["task"] == originals()[name][0]["task"]:  # what the task never does is refused at once
        tried = [use for use in tried if description["task"] in _ONLY.get(use, [description["task"]])]
    tried += ["probe"] * (_weight in chosen and "probe" not in tried)
    statuses = [command(*commands[use], given=given)[0] for use in tried]
    return statuses.count(0) > 1


def _setting(description, arrays, chance):
    if description["vocabulary"] and chance.random() < 0.15:
        return mutate(description["vocabulary"], chance)
    return mutate(description["settings"], chance, _WORDS)


def _layout(description, arrays, chance):
    mutate(description, chance, ["linear", "recurrent", "transformer", "feedforward", "softmax", "learned"])


def _task(description, arrays, chance):
    other = copy.deepcopy(chance.choice(list(originals().values()))[0])
    description.update({key: other[key] for key in chance.sample(["task", "settings", "vocabulary"], 2)})


def _weight(description, arrays, chance):
    """Numbers that no check can refuse, since a run that diverged can leave them."""
    name = chance.choice(sorted(name for name, array in arrays.items() if array.dtype == np.float32))
    arrays[name] = arrays[name].copy()
    arrays[name].flat[:: chance.choice([1, 3, 1000])] = chance.choice([0, 1e6, -1e19, 3e38, np.nan, np.inf])


def _array(description, arrays, chance):
    own = [name for name in arrays if name.startswith("arrays.")]
    mutate_array(arrays, chance.choice(sorted(own if own and chance.random() < 0.7 else arrays)), chance)


def _network(description, arrays, chance):
    """One of the networks gives way to another that is sound in itself, and mostly of the same sizes."""
    name = chance.choice(sorted(description["networks"]))
    old = unpack(description["networks"].pop(name), arrays, f"networks.{name}.")
    if name != "main" and chance.random() < 0.15:
        return
    random = np.random.default_rng(chance.getrandbits(32))

    def weights(shapes):
        return {key: random.standard_normal(shape, np.float32) / 2 for key, shape in shapes.items()}

    def near(width):
        return width if chance.random() < 0.85 else chance.choice([1, width + 1, 2 * width])

    D, O, H = near(old.input_size), near(old.output_size), chance.choice([2, old.output_size])
    sizes = {"input_size": D, "hidden_size": H, "layers": 1, "bidirectional": chance.random() < 0.3}
    sizes["window"] = chance.choice([1, 3])
    cell, kind = CELLS[chance.choice(["gru", "lstm"])], chance.randrange(6)
    if kind < 3:
        shapes = cell.sized(D, H).shapes
        sides = [(False,), (True,), (False, True)][kind]
        layers = [Layer(tuple(Step(cell.name, cell.sized(D, H), weights(shapes), H, side) for side in sides))]
    elif kind < 5:
        more = {"heads": 1, "head_size": 2, "inner_size": 2, "positions": "learned"}
        design = TransformerDesign(**sizes, **more) if kind == 3 else FeedforwardDesign(**sizes)
        layers = [BaselineLayer(design, weights(design.shapes))]
    else:
        layers = []
    if not layers or layers[0].output_size != O:
        layers.append(
            linear_layer(**weights({"weight": (O, layers[0].output_size if layers else D), "bias": O}))
        )
    embedding = None
    if (old.embedding is not None) != (chance.random() < 0.15):
        embedding = weights({"": (near(3 if old.embedding is None else len(old.embedding)), D)})[""]
    new = Network(tuple(layers), embedding, chance.choice([None, None, None, (O,), (O, -1)]))
    description["networks"][name], packed = pack(new, f"networks.{name}.")
    arrays.update(packed)
