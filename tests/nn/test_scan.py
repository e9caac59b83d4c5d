"""Scan against the plain loop of its module."""

import copy
import pickle
import random
import warnings
from types import SimpleNamespace

import onnxruntime
import pytest
import torch
from layer_checks import assert_all_close, with_gradients
from numpy.testing import assert_allclose
from random_steps import RandomStep, Step, assert_matches_loop, loop
from torch import nn
from torch.nn import functional as fn
from torch.utils.checkpoint import checkpoint

import elman
from elman.errors import BackendError, ShapeError
from elman.nn import Scan, native, scan_traces
from elman.nn.scan_graph import ModuleCell

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SETTINGS = SimpleNamespace(gain=1.0)
OFFSET = 0.0


class Leaky(nn.Module):
    """Most tests share this step, and so its kernels."""

    def __init__(self):
        super().__init__()
        self.linear, self.leak, self.rate = nn.Linear(3 + 5, 10), nn.Parameter(torch.randn(5)), 0.0
        self.register_buffer("mask", torch.rand(5))

    def forward(self, x, h):
        f, n = self.linear(torch.cat([x, fn.dropout(h, self.rate, self.training)], -1)).chunk(2, -1)
        h = self.leak.sigmoid() * f.sigmoid() * h + n.tanh() * self.mask
        return h * h, h


@pytest.fixture
def layer():
    return Scan(Leaky(), nn.Parameter(torch.randn(5)))


@pytest.fixture
def xs():
    return torch.randn(4, 6, 3, requires_grad=True)


@pytest.fixture
def traces(monkeypatch):
    calls, real = [], scan_traces.trace
    monkeypatch.setattr(scan_traces, "trace", lambda *a, **k: calls.append(1) or real(*a, **k))
    return calls


@pytest.mark.usefixtures("compiled")
def test_values_and_gradients_come_from_native_code_after_one_trace(layer, xs, traces, monkeypatch):
    assert "Leaky: compiled for" in layer.explain()
    assert_matches_loop(layer, xs)
    calls, real = [], native.backward
    monkeypatch.setattr(native, "backward", lambda *a: calls.append(1) or real(*a))
    traces.clear()
    torch.optim.SGD(layer.parameters(), 1).step(lambda: layer(xs)[0].sum().backward())
    layer.step.mask.data.mul_(2)
    layer.step.leak = nn.Parameter(torch.randn(5))
    assert_matches_loop(layer, xs, torch.randn(4, 5))
    assert (len(calls), traces) == (2, [])


@pytest.mark.parametrize("seed", [1, 9])
@pytest.mark.usefixtures("compiled")
def test_random_steps(seed):
    step = RandomStep(seed, length=2)
    assert_matches_loop(Scan(step, step.initial()), torch.randn(3, 5, step.D), tolerance=2e-4)


@pytest.mark.usefixtures("compiled")
def test_a_torch_cell_returns_its_state_alone(xs):
    rnn, cell = nn.LSTM(3, 5, batch_first=True), nn.LSTMCell(3, 5)
    cell.load_state_dict({name.removesuffix("_l0"): weight for name, weight in rnn.state_dict().items()})
    with torch.inference_mode():
        y, (h, c) = rnn(xs)
        assert_all_close(Scan(cell, (torch.zeros(5),) * 2)(xs.clone()), [y, h[0], c[0]])


@pytest.mark.usefixtures("compiled")
def test_several_inputs_tokens_and_nested_results():
    def function(self, x, state):
        tokens, dt, keep = x
        h = state["h"] + dt[:, None] * self.embedding(tokens).tanh() * keep[:, None]
        return {"a": h.sum(1), "b": (h > 0, h)}, {"t": state["t"] + dt, "h": h}

    layer = Scan(Step(function, embedding=nn.Embedding(7, 4, 0)), {"h": torch.zeros(4), "t": torch.ones(())})
    xs = torch.randint(7, (2, 5)), torch.rand(2, 5), torch.rand(2, 5) > 0.3
    y, state = layer(xs, {"t": torch.zeros(2)})
    expected = loop(layer.step, xs, {"h": torch.zeros(2, 4), "t": torch.zeros(2)})
    assert torch.equal(y["b"][0], expected[0]["b"][0])
    weights = list(layer.parameters())
    assert_all_close(
        *(with_gradients([y["a"], y["b"][1], s["h"], s["t"]], weights) for y, s in ((y, state), expected))
    )
    xs[0][1, 2:] = -100
    assert not layer(xs, lengths=[5, 2])[0]["a"][1, 2:].any()


@pytest.mark.usefixtures("each_backend")
def test_lengths_and_resets_equal_each_stretch_run_alone(layer, xs):
    lengths, resets, state = [6, 0, 2, 5], torch.zeros(4, 6, dtype=torch.long), torch.randn(4, 5)
    resets[0, 3] = resets[3, 0] = resets[2, 4] = 1
    ys, finals = torch.zeros(4, 6, 5), state.clone()
    for row, start, stop, reset in [(0, 0, 3, False), (0, 3, 6, True), (2, 0, 2, False), (3, 0, 5, True)]:
        first = layer.initial if reset else state[row]
        ys[row, start:stop], finals[row] = (
            one[0] for one in loop(layer.step, xs[row, None, start:stop], first[None])
        )
    padded = xs.masked_fill((torch.arange(6) >= torch.tensor(lengths)[:, None])[..., None], torch.nan)
    leaves = [xs, *layer.parameters()]
    assert_all_close(
        with_gradients(layer(padded, state, lengths, resets), leaves), with_gradients([ys, finals], leaves)
    )
    with pytest.raises(ShapeError, match="row 1 has length 7"):
        layer(xs, lengths=[1, 7, 1, 1])


@pytest.mark.usefixtures("compiled")
def test_dropout_follows_the_mode_and_draws_the_loops_masks(layer, xs):
    layer.step.rate = 0.5
    for mode in (layer.train, layer.eval, layer.step.train):
        mode()
        assert_matches_loop(layer, xs)


@pytest.mark.usefixtures("compiled")
def test_python_values_are_not_frozen(xs, monkeypatch):
    def function(self, x, h):
        h = h * self.decays[0] * SETTINGS.gain + x * closed + OFFSET + float(self.shift)
        return h, h

    def change_closure():
        nonlocal closed
        closed = 0.4

    closed, step = 0.7, Step(function, decays=[0.3])
    step.register_buffer("shift", torch.tensor(0.1))
    layer = Scan(step, torch.zeros(3))
    assert_matches_loop(layer, xs)
    for change in (
        lambda: step.decays.__setitem__(0, 0.9),
        lambda: monkeypatch.setattr(SETTINGS, "gain", 0.8),
        lambda: monkeypatch.setitem(globals(), "OFFSET", 3.0),
        lambda: step.shift.data.add_(0.2),
        change_closure,
    ):
        change()
        assert_matches_loop(layer, xs)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def custom_function(self, x, h):
    h = Reversed.apply(h) + x
    return h, h


def branch(self, x, h):
    if h.sum() > 1:
        h = h / 2
    return h, h + x


def counter(self, x, h):
    self.count += 1
    return h * self.count, h + x


def history(self, x, h):
    self.seen.append(len(self.seen))
    return h * len(self.seen), h + x


def statistics(self, x, h):
    return self.norm(h), h + x


def python_random(self, x, h):
    return h * self.rng.choice([1, 1, 1, 2]), h + x


def swallowed(self, x, h):
    try:
        return h.sort(1).values, h + x
    except Exception:
        return h, h + x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            custom_function,
            r"Reversed, a custom autograd.Function.*test_scan.py, line \d+: h = Reversed.apply",
        ),
        (branch, r"branches on the data.*: if h.sum\(\) > 1"),
        (counter, r"changes count.*: self.count \+= 1"),
        (history, r"changes seen.*: self.seen.append"),
        (statistics, r"side effect.*: return self.norm\(h\)"),
        (python_random, "changes rng"),
        (swallowed, r"no operator sort.*: return h.sort"),
    ],
)
def test_the_plain_loop_stands_in_with_one_warning(function, message, xs):
    step = Step(function, count=0, seen=[], norm=nn.BatchNorm1d(3), rng=random.Random(0))
    layer, twin = Scan(step, torch.ones(3)), copy.deepcopy(step)
    with elman.backend("compiled"), pytest.raises(BackendError, match=message):
        layer(xs)
    with pytest.warns(UserWarning, match=message) as caught:
        found = [with_gradients(layer(xs), [xs]) for _ in range(2)]
    assert len(caught) == 1
    assert_all_close(found, [with_gradients(loop(twin, xs, torch.ones(4, 3)), [xs]) for _ in range(2)], 0)
    assert (step.count, step.seen) == (twin.count, twin.seen)
    assert_all_close(step.state_dict(), twin.state_dict(), 0)
    assert "a plain Python loop, because" in layer.explain()


def test_a_hook_is_noticed_whenever_it_comes_and_goes(layer, xs, capsys):
    layer(xs)
    hook = layer.step.linear.register_forward_hook(lambda module, given, result: 2 * result)
    with pytest.warns(UserWarning, match=r"has a hook.*register_forward_hook"):
        assert_matches_loop(layer, xs)
    hook.remove()
    with elman.backend("compiled"):
        assert_matches_loop(layer, xs)
    with pytest.warns(UserWarning, match="it prints"):
        Scan(lambda x, h: print("step") or h + x, torch.zeros(3))(xs)
    assert capsys.readouterr().out == "step\n" * 6


@pytest.mark.parametrize("wrong", [lambda x: x.map("tanh"), lambda x: x.map("sigmoid").map("detach")])
def test_the_first_call_catches_a_wrong_value_or_gradient(wrong, layer, xs, monkeypatch):
    monkeypatch.setitem(elman.nn.tracer.operators.RULES, "sigmoid", wrong)
    with pytest.warns(UserWarning, match="differed from the module"):
        assert_matches_loop(layer, xs)


def test_other_types_and_transforms_run_the_module_itself(layer, xs):
    def looped(xs):
        return loop(layer.step, xs, layer.initial.expand(4, 5))

    assert_all_close(*(torch.func.grad(lambda xs, f=f: f(xs)[0].sum())(xs) for f in (layer, looped)), 0)
    with torch.autocast("cpu"):
        assert_all_close(layer(xs), looped(xs), 0)
    assert_all_close(layer.double()(xs.double()), looped(xs.double()), 0)
    assert "torch.float64" in layer.explain()


@pytest.mark.usefixtures("compiled")
def test_checkpointing_copies_and_empty_batches(layer, xs):
    leaves = [xs, *layer.parameters()]
    found = with_gradients(checkpoint(layer, xs, use_reentrant=False), leaves)
    assert_all_close(found, with_gradients(layer(xs), leaves), 0)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        twin.step.leak.data.add_(1)
        assert_matches_loop(twin, xs)
    assert [layer(xs[:, :0])[0].shape, layer(xs[:0])[0].shape] == [(4, 0, 5), (0, 6, 5)]


def test_mistakes_get_their_own_error(layer, xs):
    with pytest.raises(ShapeError, match=r"like \[4, 5\].*got \[5\]"):
        layer(xs, torch.zeros(5))
    with pytest.raises(ShapeError, match="one B and T"):
        layer((xs, xs[:, :2]))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        layer(xs[..., :2])
    with pytest.raises(ShapeError, match=r"return \(y, state\)"):
        Scan(lambda x, h: (h, h, h), torch.zeros(3))(xs)


def test_torch_compile_takes_the_whole_graph_and_sees_changes(layer, monkeypatch):
    torch.compiler.reset()
    calls, real = [], native.backward
    monkeypatch.setattr(native, "backward", lambda *a: calls.append(1) or real(*a))
    fast = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")

    def compare(B, T):
        arguments = (
            torch.randn(B, T, 3, requires_grad=True),
            None,
            torch.randint(T, (B,)),
            torch.rand(B, T) < 0.2,
        )
        leaves = [arguments[0], *layer.parameters()]
        calls.clear()
        found = with_gradients(fast(*arguments), leaves)
        assert calls
        with elman.backend("reference"):
            assert_all_close(found, with_gradients(layer(*arguments), leaves))

    compare(4, 7)
    with torch.compiler.set_stance("fail_on_recompile"):
        compare(6, 9)
    layer.step.leak = nn.Parameter(torch.randn(5))
    compare(4, 7)
    layer.step.rate = 1.0
    compare(4, 7)


def test_torch_export_keeps_batch_and_time_free(layer, xs):
    free = {0: torch.export.Dim("B"), 1: torch.export.Dim("T")}
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.export.export(layer, (xs.detach(),), dynamic_shapes=[free])
    assert "elman.recur" in str(program.graph)
    other = torch.randn(7, 11, 3)
    assert_all_close(program.module()(other), loop(layer.step, other, layer.initial.expand(7, 5)))


@pytest.mark.parametrize("suffix", [".elman", ".onnx"])
def test_a_saved_scan_predicts_streams_and_exports(suffix, layer, xs, tmp_path):
    layer.step.rate, head = 0.5, nn.Linear(5, 2)
    elman.save([layer, head], tmp_path / "scan.elman")
    assert layer.step.training
    model = elman.load(tmp_path / "scan.elman")
    expected = head(loop(layer.step.eval(), xs, layer.initial.expand(4, 5))[0]).detach()
    if suffix == ".onnx":
        model.export(tmp_path / "scan.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "scan.onnx")
        zeros = {one.name: torch.zeros(4, one.shape[-1]).numpy() for one in session.get_inputs()}
        found = session.run(["y"], zeros | {"x": xs.detach().numpy()})[0]
    else:
        stream = model.stream()
        assert_allclose([stream.step(x) for x in xs[0].detach().numpy()], expected[0], atol=1e-5)
        found = model.predict(xs.detach().numpy())
    assert_allclose(found, expected, atol=1e-5)


def test_a_file_joins_several_inputs_and_outputs(tmp_path):
    layer = Scan(lambda x, h: ((h * x[1][:, None], x[0].sum(1)), h + x[0].mT.flatten(1)), torch.zeros(6))
    xs = torch.randn(2, 4, 2, 3), torch.randn(2, 4)
    with pytest.raises(elman.ElmanError, match="call it once"):
        elman.save(layer, tmp_path / "scan.elman")
    with elman.backend("reference"):
        expected = torch.cat(layer(xs)[0], -1)
    elman.save(layer, tmp_path / "scan.elman")
    joined = torch.cat([xs[0].flatten(2), xs[1][..., None]], -1)
    assert_allclose(elman.load(tmp_path / "scan.elman").predict(joined.numpy()), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (branch, "branches on the data"),
        (lambda self, x, h: h + x / len(x), "batch size"),
        (lambda self, x, h: h + fn.dropout(x), "random numbers"),
    ],
)
def test_what_a_file_cannot_hold_is_not_saved(function, message, tmp_path):
    with pytest.raises(elman.ElmanError, match=message):
        elman.save([nn.Linear(2, 3), Scan(Step(function), torch.zeros(3))], tmp_path / "scan.elman")
    assert not list(tmp_path.iterdir())


class Sized(nn.Module):
    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.cell, self.log_gain = nn.LSTMCell(input_size, hidden_size), nn.Parameter(torch.tensor(0.25))

    def forward(self, x, state):
        return self.cell(x * self.log_gain.exp(), state)


@pytest.mark.usefixtures("compiled")
def test_as_a_cell_a_module_keeps_its_parameters_and_their_initialisation(xs):
    cell = pickle.loads(pickle.dumps(ModuleCell("Sized", Sized)))
    layer, step = elman.nn.Recurrent(cell, 3, 5, bidirectional=True), Sized(3, 5)
    assert layer.log_gain_l0 == 0.25
    assert not torch.equal(layer.cell_weight_hh_l0, layer.cell_weight_hh_l0_reverse)
    weights = [layer.get_parameter(f"{name.replace('.', '_')}_l0") for name, _ in step.named_parameters()]
    for theirs, ours in zip(step.parameters(), weights, strict=True):
        theirs.data = ours.data.view_as(theirs)
    expected = loop(lambda x, state: ((new := step(x, state))[0], new), xs, (torch.zeros(4, 5),) * 2)[0]
    found, expected = (
        with_gradients(layer(xs)[0][..., :5], weights),
        with_gradients(expected, list(step.parameters())),
    )
    assert_all_close([one.flatten() for one in found], [one.flatten() for one in expected])
