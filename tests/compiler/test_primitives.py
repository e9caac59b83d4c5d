"""Every primitive, with its derivative, through every back end. The oracle is the same arithmetic typed in torch."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from c_models import Compiled
from comparing import everything, random_state
from numpy.testing import assert_allclose
from onnx_models import run

import elman
from elman import ops
from elman.compiler.kernel import has_one_vector_loop
from elman.compiler.shapes import ARITY
from elman.nn import Recurrent

D, H = 3, 6


def elementwise(m, a, b):
    """Each has its own coefficient, so that no two mistakes cancel. `m` is `elman.ops` or `Torch`."""
    positive = a * a + 0.5
    terms = [-a, m.sigmoid(a), m.tanh(b), m.relu(a), m.exp(b), m.log(positive), m.sqrt(positive), m.abs(b)]
    terms += [m.softplus(a), m.sin(b), m.cos(a), m.erf(b), m.detach(a) * b, a - b, b / positive]
    terms += [m.maximum(a, b), m.minimum(a, -b), m.where(a < b, a, b * b), (a <= 0.25) * b]
    terms += [(m.relu(a) == 0) * b, (m.relu(b) != 0) * a]
    return sum(term * (0.1 + at / 50) for at, term in enumerate(terms))


Torch = SimpleNamespace(**vars(torch) | {"softplus": torch.nn.functional.softplus})


@elman.cell
def vectors(x, h):
    a, b = ops.linear("a", x, h), ops.linear("b", x, bias=False)
    return ops.tanh(elementwise(ops, a, b)) * ops.softmax(a) * 3


def vectors_in_torch(w, x, h):
    a, b = w["a_weight0"] @ x + w["a_weight1"] @ h + w["a_bias"], w["b_weight0"] @ x
    h = torch.tanh(elementwise(Torch, a, b)) * a.softmax(0) * 3
    return h, h


@elman.cell
def arrays(x, S):
    S = ops.with_shape(S, (2, 3))
    a = ops.linear("a", x).reshape(3, 2).T + S
    b = ops.weight("B", (3,)) * ops.constant([[1.0], [-0.5]]) + S[:, :1]
    S = ops.tanh(elementwise(ops, a, b))
    joined = ops.concat([S[:, ::2], ops.broadcast_to(S.sum(0)[1:], (2, 2)), ops.softmax(S, 0)], 1)
    return ops.Output(ops.linear("y", joined, bias=False, width=2)), S


def arrays_in_torch(w, x, S):
    a = (w["a_weight0"] @ x + w["a_bias"]).reshape(3, 2).T + S
    b = w["B"] * torch.tensor([[1.0], [-0.5]]) + S[:, :1]
    S = torch.tanh(elementwise(Torch, a, b))
    joined = torch.cat([S[:, ::2], S.sum(0)[1:].expand(2, 2), S.softmax(0)], 1)
    return (joined @ w["y_weight0"].T).flatten(), S


ORACLES = {"vectors": (vectors, vectors_in_torch), "arrays": (arrays, arrays_in_torch)}


class Oracle(torch.nn.Module):
    """Runs the torch form one row and one step at a time, with the layer's weights in float64."""

    def __init__(self, layer, step):
        super().__init__()
        self.step, self.names = step, list(layer.cell_weights())
        for name, weight in copy.deepcopy(layer).double().named_parameters():
            self.register_parameter(name, weight)

    def forward(self, x, state):
        weights = {name: getattr(self, f"{name}_l0") for name in self.names}
        ((name, first),) = state.items()
        rows, finals = [], []
        for steps, h in zip(x, first[0], strict=True):
            ys = []
            for x_t in steps:
                y, h = self.step(weights, x_t, h)
                ys.append(y)
            rows.append(torch.stack(ys))
            finals.append(h)
        return torch.stack(rows), {name: torch.stack(finals)[None]}


@pytest.fixture(params=ORACLES)
def case(request):
    torch.manual_seed(0)
    cell, step = ORACLES[request.param]
    layer = Recurrent(cell, D, H)
    return layer, Oracle(layer, step), torch.randn(2, 3, D)


def assert_trains_alike(layer, oracle, x):
    state = random_state(layer, len(x))
    expected, found = everything(oracle, x, state), everything(layer, x, state)
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert value.abs().max() > 1e-3, name
        assert_allclose(found[name], value, atol=5e-5, rtol=5e-5, err_msg=name)


def test_the_cases_hold_every_primitive_and_reach_both_planners():
    graphs = [cell.sized(D, H) for cell, _ in ORACLES.values()]
    assert {node.op for node in graphs[1].nodes} == ARITY.keys()
    views = {"array", "broadcast", "reshape", "transpose", "slice", "concat"}
    assert {node.op for node in graphs[0].nodes} >= ARITY.keys() - views
    assert [has_one_vector_loop(graph) for graph in graphs] == [True, False]


@pytest.mark.parametrize("backend", ["reference", "compiled"])
def test_training_on_the_cpu(case, backend):
    with elman.backend(backend):
        assert_trains_alike(*case)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on lanes that are masked anyway
def test_training_in_triton(case, device, triton_launches):
    layer, oracle, x = case
    assert_trains_alike(layer.to(device), oracle, x)
    assert triton_launches


@pytest.mark.parametrize("form", ["stream", "onnx", "c"])
def test_saved_models(case, form, tmp_path):
    layer, oracle, x = case
    zeros = {name: torch.zeros_like(one).double() for name, one in random_state(layer, len(x)).items()}
    elman.save(layer, tmp_path / "net.elman")
    model = elman.load(tmp_path / "net.elman")
    if form == "stream":
        streams = model.streams(len(x))
        found = np.stack([streams.step(step) for step in x.numpy().swapaxes(0, 1)], 1)
    elif form == "onnx":
        model.export(tmp_path / "net.onnx")
        found = run(tmp_path / "net.onnx", x=x.numpy())["y"]
    else:
        found = Compiled(model, tmp_path).run(x.numpy())
    assert_allclose(found, oracle(x.double(), zeros)[0].detach(), atol=2e-5, rtol=2e-5)
