"""A cell's graph is rewired, and given weights that fit it. If it loads, native code must agree with NumPy."""

import numpy as np
from random_cells import random_cell
from random_networks import CELLS, bare, normal, run_compiled, run_float64

from elman import ElmanError
from elman.compiler.serialize import from_json
from elman.compiler.shapes import ARITY
from elman.interop.c.source import to_c
from elman.runtime.model_file import read
from elman.runtime.serialize import pack
from fuzzers.sealing import mutate, seal

_PREFIX = "networks.main.layers.0.0."
_SUDDEN = {"eq", "ne", "lt", "le", "where", "div", "log"}
_MARK = '*/"#injected'


def case(chance, folder):
    cell = (
        chance.choice(list(CELLS.values())) if chance.random() < 0.6 else random_cell(chance.randrange(999))
    )
    D, H = chance.choice([1, 3, 9]), chance.choice([1, 5, 17])
    network, arrays = pack(bare(cell, H if cell.name == "delay" else D, H), "networks.main.")
    direction = network["layers"][0]["steps"][0]
    for _ in range(chance.randint(1, 3)):
        _rewire(direction["graph"], chance)
    if chance.random() < 0.4:
        mutate(direction, chance, [*ARITY, "matmul_backward", "inf", "nan", "1e999", _MARK])
    if chance.random() < 0.9:
        arrays = _fitting(direction) or arrays
    seal(
        folder / "a.elman",
        {"format": 2, "task": "layer", "networks": {"main": network}, "settings": {}},
        arrays,
    )
    try:
        bundle = read(folder / "a.elman")
    except ElmanError:
        return False
    xs = normal(2, 3, bundle.network.input_size)
    ours, wanted = run_compiled(bundle.network, xs), run_float64(bundle.network, xs)
    assert ours.shape == wanted.shape
    # Rounding decides a tie or a division by nearly zero, so only what a nudge leaves alone is compared.
    nudged = [run_float64(bundle.network, xs * scale) for scale in (1 - 1e-5, 1 + 1e-5)]
    steady = all(np.allclose(one, wanted, atol=1e-3) for one in nudged) and np.abs(wanted).max() < 100
    if steady and _SUDDEN.isdisjoint(node.op for node in bundle.network.cells[0].graph.nodes):
        assert np.allclose(ours, wanted, atol=0.02), "native code disagrees"
    if bundle.network.causal:
        assert "#injected" not in to_c(bundle, "model")
    return True


def _rewire(graph, chance):
    nodes = graph["nodes"]
    at, draw = chance.randrange(1, len(nodes)), chance.random()
    if draw < 0.45 and nodes[at][0] not in ("input", "state"):
        op = chance.choice([op for op in ARITY if op not in ("input", "state")])
        args = [chance.randrange(at) for _ in range(chance.randint(1, 3) if op == "concat" else ARITY[op])]
        attrs = {"slice": [0, chance.randrange(3), 1], "sum": [0], "max": [0], "concat": [0]}.get(op, [])
        nodes[at] = [op, args, f"w{at}" * (op == "weight"), "0.75", nodes[at][4], attrs]
    elif draw < 0.7:
        nodes[at][1] = [chance.randrange(at) for _ in nodes[at][1]]
    elif draw < 0.8:
        nodes[at][4] = chance.choice([[], [-1], [0], [1], [9], [3, 3], [33]])
    else:
        chance.choice(graph["updates"] + graph["named"])[1] = at
        graph["outputs"][0][1] = graph["updates"][0][1]


def _fitting(direction):
    """Weights of the shapes that the graph asks for, if it gets that far and they are small."""
    try:
        shapes = from_json(direction.get("graph")).shapes
    except ElmanError:
        return None
    if any(np.prod(shape) > 10_000 for shape in shapes.values()):
        return None
    return {
        _PREFIX + name: normal(*shape, seed=k, scale=0.3) for k, (name, shape) in enumerate(shapes.items())
    }
