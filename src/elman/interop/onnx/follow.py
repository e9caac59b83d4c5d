"""Follows an ONNX graph node by node, to find the network that it computes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from elman.errors import ElmanError
from elman.interop.onnx.chain import Chain, Labels
from elman.interop.onnx.fold import MOVES, Folder, to_array, well_formed
from elman.interop.onnx.scan import is_like_ours, weight_name
from elman.interop.onnx.variants import to_layer
from elman.interop.onnx.walk import RECURRENT, needed, recurrent_nodes
from elman.runtime.network import ACTIVATIONS, Array, Layer
from elman.runtime.serialize import unpack_step

Tensor = np.ndarray | Labels | None  # a constant, a value that depends on the inputs, or an absent input
_ARITHMETIC: dict[str, Callable[[Array, Array], Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
}


class Follower:
    """Follows the graph for inputs of these shapes. `cells` describes the Scan nodes of our own exports."""

    def __init__(self, model: ModelProto, shapes: dict[str, list[int]], cells: Any = None) -> None:
        self.fold = Folder(model.opset_import[0].version)
        self.chain = Chain(self.fold.spend)
        self.cells = cells if isinstance(cells, dict) else {}
        self.roles: dict[str, str] = {}  # "state" or "lengths", for the inputs beside the main one
        self.makers: dict[str, NodeProto] = {}
        self.chain.inputs = {name: self.chain.label(*shape) for name, shape in shapes.items()}
        self.values: dict[str, Tensor] = {"": None}
        self.values |= {name: Labels(ids) for name, ids in self.chain.inputs.items()}
        names = [output.name for output in model.graph.output]
        self.outputs = dict(zip(names, self._graph(model.graph), strict=True))

    def _graph(self, graph: GraphProto) -> list[Tensor]:
        for tensor in graph.initializer:
            try:
                self.values[tensor.name] = to_array(tensor)
            except ElmanError as error:
                raise ElmanError(f"The weight {tensor.name!r:.120} cannot be read: {error}.") from error
        names = [output.name for output in graph.output]
        for node in needed(graph.node, names):
            try:
                self.fold.check(node)
                with np.errstate(all="ignore"):
                    results = self._node(node, [self._value(name) for name in node.input])
            except ElmanError as error:
                raise unsupported(node, str(error)) from error
            self.values |= {name: result for name, result in zip(node.output, results, strict=False) if name}
            self.makers |= dict.fromkeys(node.output, node)
        return [self._value(name) for name in names]

    def _value(self, name: str) -> Tensor:
        if name not in self.values:
            raise ElmanError(f"nothing before it gives the value {name!r:.120}")
        return self.values[name]

    def _node(self, node: NodeProto, inputs: list[Any]) -> list[Any]:
        op = node.op_type
        with well_formed():
            options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        labelled, arrays = _unlabelled(inputs)
        if op == "If" and not labelled and arrays[0].size == 1:
            return self._graph(options["then_branch" if arrays[0].item() else "else_branch"])
        if op == "CastLike" and labelled == [1]:
            return [arrays[0]]
        if not labelled or op in ("Shape", "Size"):
            return self.fold(node, arrays)
        if op in MOVES and labelled == (list(range(len(inputs))) if op == "Concat" else [0]):
            moved = self.fold(node, arrays)
            if op == "Slice":
                with well_formed():
                    _check_bounds(arrays, options)
            return [Labels(ids) for ids in moved]
        if op == "Dropout" and labelled == [0] and not any(np.any(mode) for mode in arrays[2:]):
            return inputs[:1]
        if op == "Cast" and (options["to"] == TensorProto.FLOAT or self.chain.source(arrays[0])):
            return inputs[:1]  # tokens and lengths come in many types; the check shows up any rounding
        return self._layer(node, inputs, options)

    def _layer(self, node: NodeProto, inputs: list[Any], options: dict[str, Any]) -> list[Labels]:
        """A node that computes on the model's inputs, and so adds to the chain."""
        op = node.op_type
        labelled, arrays = _unlabelled(inputs)
        if op in RECURRENT:
            return [Labels(ids) for ids in self._recurrent(op, inputs, options)]
        if op == "Scan" and node.name in self.cells:
            return [Labels(ids) for ids in self._scan(node.name, inputs, options["body"])]
        if op == "Gather" and labelled == [1] and options.get("axis", 0) in (0, -2):
            return [Labels(self.chain.embed(arrays[1], _floats(arrays[0])))]
        if op in ("MatMul", "Gemm") and labelled == [0]:
            return [Labels(self._linear(arrays, options))]
        if op in _ARITHMETIC and len(labelled) == 1 and (op, labelled) != ("Div", [1]):
            ids, constant = arrays if labelled == [0] else arrays[::-1]
            if (op, labelled) == ("Sub", [1]):
                ids, op = self._arithmetic("Mul", ids, np.array(-1.0)), "Add"
            return [Labels(self._arithmetic(op, ids, constant))]
        if op == "BatchNormalization" and labelled == [0] and not options.get("training_mode"):
            return [Labels(self._batch_norm(arrays, options))]
        if op.lower() in (*ACTIVATIONS, "logsoftmax"):
            return [Labels(self._activation(op.lower(), arrays[0], options))]
        if op in (*MOVES, *_ARITHMETIC, "MatMul", "Gemm", "Cast"):
            raise ElmanError("this use of it has no place in a chain of layers")
        raise ElmanError("elman does not have this operator")

    def _linear(self, arrays: list[Any], options: dict[str, Any]) -> np.ndarray:
        ids, weight, bias = arrays[0], arrays[1], (*arrays, None)[2]
        if weight.ndim != 2:
            raise ElmanError(f"its weight must have two axes, but has the shape {list(weight.shape)}")
        weight = _floats(weight if options.get("transB") else weight.T) * options.get("alpha", 1.0)
        ids = self.chain.linear(ids.T if options.get("transA") else ids, weight)
        return ids if bias is None else self._arithmetic("Add", ids, _floats(bias) * options.get("beta", 1.0))

    def _arithmetic(self, op: str, ids: np.ndarray, constant: np.ndarray) -> np.ndarray:
        with well_formed():
            broadcast, constant = np.broadcast_arrays(ids, _floats(constant))
        if broadcast.size != ids.size:
            raise ElmanError("its constant is larger than its input")
        return self.chain.arithmetic(broadcast, _ARITHMETIC[op], constant)

    def _batch_norm(self, arrays: list[Any], options: dict[str, Any]) -> np.ndarray:
        ids, *statistics = arrays
        gain, bias, mean, variance = (_floats(a).reshape(-1, *[1] * (ids.ndim - 2)) for a in statistics)
        std = np.sqrt(variance + options.get("epsilon", 1e-5))
        for op, constant in (("Sub", mean), ("Div", std), ("Mul", gain), ("Add", bias)):
            ids = self._arithmetic(op, ids, constant)
        return ids

    def _activation(self, name: str, ids: np.ndarray, options: dict[str, Any]) -> np.ndarray:
        if not name.endswith("softmax"):
            return self.chain.activate(ids, name)
        old = self.fold.opset < 13  # when softmax took in all the axes from this one on
        axis = options.get("axis", 1 if old else -1)
        if not -ids.ndim <= axis < ids.ndim or not ids.size:
            raise ElmanError(f"its axis {axis} does not fit the shape {list(ids.shape)}")
        if old:
            return self.chain.activate(ids.reshape(*ids.shape[:axis], -1), name).reshape(ids.shape)
        return np.moveaxis(self.chain.activate(np.moveaxis(ids, axis, -1), name), -1, axis)

    def _recurrent(self, op: str, inputs: list[Any], options: dict[str, Any]) -> list[np.ndarray]:
        x, W, R, B, lengths, h, c, P = (*inputs, *[None] * 5)[:8]
        weights = {key: array for key, array in {"W": W, "R": R, "B": B, "P": P}.items() if array is not None}
        if not isinstance(x, Labels) or any(isinstance(array, Labels) for array in weights.values()):
            raise ElmanError("its weights must be constants stored in the file, and its X must not be")
        starts = {key: _start(value) for key, value in (("h", h), ("c", c)) if isinstance(value, np.ndarray)}
        layer = to_layer(op, options, {key: _floats(array) for key, array in weights.items()}, starts)
        y = self.chain.recur(x.ids, layer)
        (T, batch, _), n_directions = y.shape, len(layer.steps)
        y = y.reshape(T, batch, n_directions, -1).transpose(0, 2, 1, 3)
        for state in (h, c):
            self._state(state, y.shape[1:])
        if isinstance(lengths, Labels):
            self._role(lengths, "lengths", "sequence_lens")
        elif lengths is not None and not np.array_equal(lengths, [T] * batch):
            raise ElmanError("its sequence_lens are constants that cut the sequences short")
        last = np.stack([y[0 if one.reverse else -1, at] for at, one in enumerate(layer.steps)])
        finals = [last, self.chain.label(*last.shape)][: 2 if op == "LSTM" else 1]
        self.chain.finals += finals
        return [y, *finals]

    def _scan(self, name: str, inputs: list[Any], body: GraphProto) -> list[np.ndarray]:
        described = self.cells[name]
        if not isinstance(described, list) or len(described) > 2 or not isinstance(inputs[-1], Labels):
            raise ElmanError("its description in the metadata does not fit it")
        constants = {key: value for key, value in self.values.items() if isinstance(value, np.ndarray)}
        layer = Layer(
            tuple(unpack_step(one, constants, weight_name(name, at, "")) for at, one in enumerate(described))
        )
        y = self.chain.recur(inputs[-1].ids, layer)
        shapes = [(y.shape[1], n) for one in layer.steps for n in one.graph.widths("state").values()]
        if len(inputs) != len(shapes) + len(described) or not all(isinstance(one, Labels) for one in inputs):
            raise ElmanError("its description in the metadata does not fit it")
        for state, shape in zip(inputs, shapes, strict=False):
            self._state(state, shape)
        self._try_body(body, [*shapes, *[inputs[-1].ids.shape[1:]] * len(described)])
        finals = [self.chain.label(*shape) for shape in shapes]
        self.chain.finals += finals
        return [*finals, *np.split(y, [layer.steps[0].output_size], axis=2)[: len(described)]]

    def _try_body(self, body: GraphProto, shapes: list[tuple[int, ...]]) -> None:
        """One step within our limits, since onnxruntime is about to run it within none."""
        if not is_like_ours(body) or len(body.input) != len(shapes):
            raise ElmanError("its body is not a cell as elman writes one")
        zeros = {one.name: np.zeros(shape, np.float32) for one, shape in zip(body.input, shapes, strict=True)}
        outer, self.values = self.values, self.values | zeros
        self._graph(body)
        self.values = outer

    def _state(self, state: Tensor, shape: tuple[int, ...]) -> None:
        array = state.ids if isinstance(state, Labels) else state
        if array is not None and array.shape != shape:
            raise ElmanError(
                f"its initial state must have the shape {list(shape)}, but has {list(array.shape)}"
            )
        if isinstance(state, Labels):
            self._role(state, "state", "initial state")

    def _role(self, value: Labels, role: str, what: str) -> None:
        # Two directions' states may come from two inputs.
        for name in {self.chain.source(part) for part in np.atleast_2d(value.ids)}:
            if name is None or name == self.chain.main or self.roles.setdefault(name, role) != role:
                raise ElmanError(
                    f"the graph computes its {what}, which must be a constant or an input of its own"
                )


def unsupported(node: NodeProto, reason: str) -> ElmanError:
    op = node.op_type if node.op_type.isidentifier() else repr(node.op_type)
    return ElmanError(f"The first unsupported node is {node.name!r:.200} ({op:.60}): {reason.rstrip('.')}.")


def _unlabelled(inputs: list[Tensor]) -> tuple[list[int], list[Any]]:
    """The positions of the inputs that are labels, and every input as a plain array."""
    labelled = [at for at, value in enumerate(inputs) if isinstance(value, Labels)]
    return labelled, [value.ids if isinstance(value, Labels) else value for value in inputs]


def _floats(array: np.ndarray) -> Array:
    if array.dtype.kind in "OSUc":
        raise ElmanError(f"its constants must be real numbers, but are {array.dtype}")
    return array.astype(np.float32, copy=False)


def _start(state: np.ndarray) -> Array:
    """A constant initial state [directions, B, H] without its batch axis."""
    if state.ndim != 3 or not state.size or (state != state[:, :1]).any():
        raise ElmanError(
            "its constant initial state must have three axes, and be the same for the whole batch"
        )
    return _floats(state[:, 0])


def _check_bounds(arrays: list[Any], options: dict[str, Any]) -> None:
    """`x[:, -100:]` keeps all of the short sequences that we try, but not all of a long one."""
    given = dict(zip(("starts", "ends", "axes"), arrays[1:], strict=False)) | options  # attributes in opset 9
    starts, ends = np.ravel(given["starts"]).tolist(), np.ravel(given["ends"]).tolist()
    axes = range(len(starts)) if given.get("axes") is None else np.ravel(given["axes"]).tolist()
    for axis, *bounds in zip(axes, starts, ends, strict=False):
        for bound in map(abs, bounds):
            if arrays[0].shape[axis] < bound < 1_000_000:  # larger ones stand for "the end"
                raise ElmanError(f"it would cut sequences at {bound} steps")


_SIZES = (3, 5)  # two, so that a fixed step cannot pass for the last
_MAX_AXES = 8
Shapes = dict[str, list[int | str]]  # of each input; a free axis has a name


def followed(model: ModelProto, cells: object) -> list[Follower]:
    """Chooses sizes for the axes that the model leaves dynamic, and follows its graph at each."""
    shapes = _declared(model)
    free = list(dict.fromkeys(axis for shape in shapes.values() for axis in shape if isinstance(axis, str)))

    def follow(varied: list[str], size: int) -> Follower:
        sizes = {axis: size if axis in varied else 1 for axis in free}
        concrete = {name: [sizes[n] if isinstance(n, str) else n for n in shapes[name]] for name in shapes}
        return Follower(model, concrete, cells)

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
