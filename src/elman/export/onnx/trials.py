"""Chooses sizes for the axes that an ONNX model leaves free, and follows its graph at those."""

from __future__ import annotations

from contextlib import suppress

from onnx import ModelProto

from elman.errors import ElmanError
from elman.export.onnx.follow import Follower
from elman.export.onnx.walk import recurrent_nodes

_SIZES = (3, 5)  # two, so that a fixed step cannot pass for the last
_MAX_AXES = 8
Shapes = dict[str, list[int | str]]  # of each input; a free axis has a name


def followed(model: ModelProto, cells: object) -> list[Follower]:
    shapes = _declared(model)
    free = list(dict.fromkeys(axis for shape in shapes.values() for axis in shape if isinstance(axis, str)))

    def follow(varied: list[str], size: int) -> Follower:
        sizes = {axis: size if axis in varied else 1 for axis in free}
        settled = {name: [sizes[n] if isinstance(n, str) else n for n in shapes[name]] for name in shapes}
        return Follower(model, settled, cells)

    def follow_what_varies(size: int) -> Follower:
        try:
            return follow(free, size)
        except ElmanError:
            # Exporters often call the batch free although a constant in the graph holds it at one.
            for varied in [*([axis] for axis in free[:4]), []]:
                with suppress(ElmanError):
                    if varied != free and len((follower := follow(varied, size)).chain.grid) > 1:
                        return follower
            raise

    return [follow_what_varies(size) for size in (_SIZES if free else _SIZES[:1])]


def _declared(model: ModelProto) -> Shapes:
    stored = {tensor.name: list(tensor.dims) for tensor in model.graph.initializer}
    shapes: Shapes = {}
    for one in model.graph.input:
        if one.name not in stored:
            shapes[one.name] = [
                axis.dim_value if axis.dim_value > 0 else axis.dim_param or f"{one.name}[{at}]"
                for at, axis in enumerate(one.type.tensor_type.shape.dim)
            ]
    # A graph written by hand often leaves out the sizes that its weights imply.
    for node, _ in recurrent_nodes(model):
        x, W, R, _, lengths, h, c = (*node.input, *[""] * 7)[:7]
        if len(stored.get(W, ())) == len(stored.get(R, ())) == 3:
            _complete(shapes, x, "time", "batch", stored[W][2])
            _complete(shapes, lengths, "batch")
            for state in (h, c):
                _complete(shapes, state, stored[R][0], "batch", stored[R][2])
    sizes = [axis for shape in shapes.values() for axis in shape if isinstance(axis, int)]
    if min(sizes, default=1) < 1 or any(len(shape) > _MAX_AXES for shape in shapes.values()):
        raise ElmanError(f"One of its inputs is empty, or has more than {_MAX_AXES} axes.")
    return shapes


def _complete(shapes: Shapes, name: str, *implied: int | str) -> None:
    if name in shapes and len(shapes[name]) in (0, len(implied)):
        shapes[name] = [
            known if isinstance(stated, str) and isinstance(known, int) and known > 0 else stated
            for stated, known in zip(shapes[name] or implied, implied, strict=True)
        ]
