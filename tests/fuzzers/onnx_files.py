"""A mutated ONNX file is refused with our own error, or imports as a model that agrees with onnxruntime."""

import json
from functools import cache
from pathlib import Path

import onnx
from google.protobuf.message import Message
from onnx_models import one_node
from random_networks import CELLS, bare, mixed_network, normal, text_network

from elman import ElmanError
from elman.interop.onnx.exporter import build
from elman.interop.onnx.importer import from_onnx
from elman.runtime.model_file import Bundle, read, write
from elman.runtime.symbolic import BATCH, TIME, NetworkBuilder, windows
from fuzzers import sealing

OPERATORS = (
    "Add Div Gather Gemm GRU LSTM If Scan Slice Reshape Concat Split Cast Shape Softmax Expand Dropout "
    "Loop Pad Tile CumSum ReduceMean MaxPool Conv Pow Where"
)
NUMBERS = [-2, -1, 0, 1, 2, 3, 4, 7, 8, 9, 10, 11, 16, 2**31 - 1]


def _pooled():
    """A convolution that looks both ways, and a mean and a maximum over time."""
    builder = NetworkBuilder(3, 37)
    x = builder.input((BATCH, TIME, 2)).transposed()
    y = windows.convolution(x, builder.array(normal(2, 2, 3), learned=True), [1], [(1, 1)], [1])
    return builder.finish(y.reduce("sum", [2]) / y.count([2]) + y.reduce("max", [2]))


@cache
def originals():
    options = {"direction": "bidirectional", "clip": 2.0, "activations": ["HardSigmoid", "Tanh", "Tanh"] * 2}
    return [
        build(Bundle("layer", mixed_network("softmax"))),
        build(Bundle("text", text_network(3, CELLS["gru"]), tuple("abc"))),
        build(Bundle("layer", bare(CELLS["lnlstm"], sides=(False, True)))),
        build(Bundle("layer", _pooled())),
        *(onnx.load(path) for path in sorted(Path(__file__).parents[1].glob("interop/onnx_files/*.onnx"))),
        one_node("GRU", linear_before_reset=1, layout=1),
        one_node("LSTM", {"P": normal(2, 15), "initial_h": normal(2, 1, 5)}, batch=1, **options),
    ]


def fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.type == field.TYPE_MESSAGE:
            for part in [value] if isinstance(value, Message) else value:
                yield from fields(part)


def mutate(model, chance):
    """Change, remove or repeat one field, in place."""
    ours = model.metadata_props and chance.random() < 0.15
    message, field = chance.choice(list(fields(chance.choice(model.metadata_props) if ours else model)))
    value = getattr(message, field.name)
    repeated = not isinstance(value, Message | str | bytes | int | float)
    if chance.random() < 0.15 or isinstance(value, Message):
        return message.ClearField(field.name)
    at = chance.randrange(len(value)) if repeated else None
    if repeated and (field.type == field.TYPE_MESSAGE or chance.random() < 0.3):
        return value.pop(at) if chance.random() < 0.5 else value.append(value[at])
    old = value[at] if repeated else value
    if isinstance(old, str) and field.name == "value" and old[:1] in ("{", "["):  # our own metadata
        sealing.mutate(described := json.loads(old), chance)
        new = json.dumps(described)
    elif isinstance(old, str):
        names = ["", *(name for node in model.graph.node for name in (*node.input, *node.output))]
        new = chance.choice(OPERATORS.split() if field.name == "op_type" else names)
    elif isinstance(old, bytes):
        new = chance.choice([old[:-4], old + old, old[::-1], b"\xff" * len(old), bytes(len(old))])
    elif field.type == field.TYPE_ENUM:
        new = chance.choice(list(field.enum_type.values_by_number))
    else:
        new = chance.choice(NUMBERS if isinstance(old, int) else [0.0, -1.0, float("nan"), float("inf")])
    return value.__setitem__(at, new) if repeated else setattr(message, field.name, new)


def _mutant(chance):
    """A file's bytes, and perhaps the name of a node to lift out of it."""
    model = onnx.ModelProto.FromString(chance.choice(originals()).SerializeToString())
    names = [node.name for node in model.graph.node if node.op_type in ("RNN", "GRU", "LSTM")]
    for _ in range(chance.randint(1, 2)):
        mutate(model, chance)
    data = bytearray(model.SerializeToString())
    if data and chance.random() < 0.2:
        data[chance.randrange(len(data))] = chance.randrange(256)
    return bytes(data), chance.choice([None, None, *names[:1]])


def case(chance, folder):
    data, node = _mutant(chance)
    (folder / "a.onnx").write_bytes(data)
    try:
        imported = from_onnx(folder / "a.onnx", node)
    except ElmanError:
        return False
    write(folder / "a.elman", imported.bundle)
    assert read(folder / "a.elman").network.parameter_count == imported.bundle.network.parameter_count
    return True
