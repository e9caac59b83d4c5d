"""The layers among the rest of PyTorch. The oracle is torch.nn's layer, or a loop of its cell."""

import copy
import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from layer_checks import assert_all_close, flat, mgu, with_gradients
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import elman
from elman.errors import BackendError
from elman.nn import Recurrent, native, pool

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture
def layers():
    theirs = torch.nn.GRU(3, 5, batch_first=True)
    return elman.accelerate(theirs), theirs


@pytest.fixture
def x():
    return torch.randn(2, 4, 3)


@pytest.fixture
def native_calls(monkeypatch):
    calls = []
    for name in ("forward", "backward"):
        real = getattr(native, name)
        monkeypatch.setattr(
            native, name, lambda *a, real=real, name=name, **k: calls.append(name) or real(*a, **k)
        )
    return calls


def by_hand(layer):
    """A GRU in elementary operations, which every transform supports."""

    def run(x):
        h, outputs = x.new_zeros(*x.shape[:-2], 5), []
        for row in x.unbind(-2):
            xr, xz, xn = (row @ layer.weight_ih_l0.T + layer.bias_ih_l0).chunk(3, -1)
            hr, hz, hn = (h @ layer.weight_hh_l0.T + layer.bias_hh_l0).chunk(3, -1)
            h = torch.lerp((xn + (xr + hr).sigmoid() * hn).tanh(), h, (xz + hz).sigmoid())
            outputs.append(h)
        return torch.stack(outputs, -2)

    return run


def dual(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, torch.ones_like(x)))).tangent


TRANSFORMS = {
    "grad": lambda f, x: func.grad(lambda x: f(x).square().sum())(x),
    "vmap": lambda f, x: func.vmap(f)(x),
    "jvp": lambda f, x: func.jvp(f, (x,), (torch.ones_like(x),)),
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "hessian": lambda f, x: func.hessian(lambda x: f(x).sum())(x),
    "batched gradients": lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
    "dual tensors": dual,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name, layers, x):
    layer, transform = layers[0], TRANSFORMS[name]
    assert_all_close(transform(lambda x: layer(x)[0], x), transform(by_hand(layer), x))
    with elman.backend("compiled"), pytest.raises(BackendError):
        transform(lambda x: layer(x)[0], x)


def test_gradients_a_sample_with_a_length_each(layers, x):
    layer, theirs = layers

    def loss(weights, row, length):
        return func.functional_call(layer, weights, (row,), {"lengths": length})[0].sum()

    found = func.vmap(func.grad(loss), (None, 0, 0))(dict(layer.named_parameters()), x, torch.tensor([4, 2]))
    expected = torch.autograd.grad(theirs(x[1, :2])[0].sum(), theirs.parameters())
    assert_all_close([gradient[1] for gradient in found.values()], expected)


def test_double_backward_through_two_chained_calls(layers, x):
    results = []
    for layer in layers:
        leaves = [x.clone().requires_grad_(), *layer.parameters()]
        y, _ = layer(leaves[0], layer(leaves[0])[1])
        first = torch.autograd.grad(y.square().sum(), leaves, create_graph=True)
        results.append(with_gradients(first, leaves))
    assert_all_close(*results)


def test_float64_passes_gradcheck():
    layer = Recurrent(mgu, 2, 3, bidirectional=True, dtype=torch.float64)
    x = torch.randn(2, 3, 2, dtype=torch.float64, requires_grad=True)
    assert "float64" in layer.explain()
    assert torch.autograd.gradcheck(lambda x: layer(x, lengths=[3, 1])[0], x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x: layer(x, lengths=[3, 1])[0], x)


@pytest.mark.usefixtures("each_backend")
def test_autocast_keeps_the_recurrence_in_float32(layers, x, monkeypatch):
    monkeypatch.setattr("elman.nn.native.has_bfloat16", lambda: False)  # test_bfloat16.py has the other case
    x = x.bfloat16().requires_grad_()
    with torch.autocast("cpu"):
        y, _ = layers[0](x)
    assert_all_close(y, layers[1](x.float())[0])
    assert torch.autograd.grad(y.sum(), x)[0].any()


@pytest.mark.usefixtures("compiled")
def test_reused_buffers_never_touch_a_live_result(layers, x):
    ours, theirs = layers
    y = ours(x)[0]
    first = torch.autograd.grad(y.sum(), ours.parameters(), retain_graph=True)
    for _ in range(3):
        ours(torch.randn_like(x))[0].sum().backward()
    second, expected = torch.autograd.grad(y.sum(), ours.parameters()), theirs(x)[0]
    assert_all_close(
        [y, first, second], [expected, [torch.autograd.grad(expected.sum(), theirs.parameters())] * 2]
    )
    with pytest.raises(RuntimeError, match="second time"):
        y.sum().backward()


@pytest.mark.usefixtures("compiled")
def test_a_weight_changed_before_the_backward_pass_is_noticed(layers, x):
    y, _ = layers[0](x)
    with torch.no_grad():
        layers[0].weight_hh_l0.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()
    assert_all_close(layers[0](x), layers[1](x))


@pytest.mark.usefixtures("compiled")
def test_activation_checkpointing_and_inference_mode(layers, x):
    ours, theirs = layers
    found = with_gradients(checkpoint(ours, x, use_reentrant=False), list(ours.parameters()))
    assert_all_close(found, with_gradients(theirs(x), list(theirs.parameters())))
    with torch.inference_mode():
        assert_all_close(ours(x), theirs(x))


@pytest.mark.usefixtures("compiled")
def test_copies_and_pickles_need_no_source(x):
    layer = Recurrent(elman.cell(lambda x, h: elman.ops.tanh(elman.ops.linear("a", x, h))), 3, 5)
    expected = layer(x)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_all_close(twin(x), expected, 0)
        twin.reset_parameters()
        assert_all_close(layer(x), expected, 0)


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize(
    "view",
    [
        lambda: torch.randn(3, 4, 2).permute(2, 1, 0),
        lambda: torch.randn(2, 8, 9)[:, ::2, 1:4],
        lambda: torch.randn(2, 4, 6)[..., ::2],
        lambda: torch.randn(1, 4, 1).expand(2, 4, 3),
        lambda: torch.randn(2, 4, 3, dtype=torch.complex64).conj().imag,
    ],
)
def test_views_that_are_not_contiguous(view, layers):
    x, h = view().requires_grad_(), torch.randn(1, 5, 2).mT
    layers[0].weight_hh_l0.data = layers[0].weight_hh_l0.data.T.contiguous().T
    results = []
    for layer in layers:
        y, state = layer(x, h)
        results.append(
            [y, *torch.autograd.grad(y.sum() + state.mT.cumsum(1).square().sum(), [x, *layer.parameters()])]
        )
    assert_all_close(*results)


def test_two_python_threads_at_once():
    layer, inputs = Recurrent(mgu, 8, 40), [torch.randn(9, 50 + at, 8) for at in range(16)]

    def run(x):
        with elman.backend("compiled"):
            return with_gradients(layer(x), list(layer.parameters()))

    with ThreadPoolExecutor(2) as threads:
        found = list(threads.map(run, inputs))
    assert_all_close(found, [run(x) for x in inputs])


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux")
def test_forked_workers_after_the_pool_has_run():
    layer, inputs = elman.nn.LSTM(8, 40), [torch.randn(50, 16, 8) for _ in range(4)]

    def run(x):
        torch.set_num_threads(2)
        with torch.no_grad(), elman.backend("compiled"):
            return layer(x)[0]

    expected = [run(x) for x in inputs]
    loader = torch.utils.data.DataLoader(
        inputs, batch_size=None, collate_fn=run, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    assert_all_close(list(loader), expected)


@pytest.mark.usefixtures("compiled")
def test_without_the_pool_one_thread_runs_and_explain_says_so(monkeypatch, layers):
    assert pool.pool()
    for module in (native, pool):
        monkeypatch.setattr(module, "pool", lambda: None)
    x = torch.randn(64, 200, 3)
    assert "on one thread, because" in layers[0].explain()
    assert_all_close(*(with_gradients(layer(x), list(layer.parameters())) for layer in layers))


def test_explain_follows_the_backend(layers, x, native_calls):
    assert "gru: compiled for" in layers[0].explain()
    assert "15 x 5 matmul" in layers[0].explain()
    with elman.backend("reference"):
        assert "gru: reference" in layers[0].explain()
        layers[0](x)
    assert not native_calls
    layers[0](x)[0].sum().backward()
    assert native_calls == ["forward", "backward"]
    with pytest.raises(elman.ElmanError, match="auto, compiled, reference"), elman.backend("fast"):
        pass


class Tagger(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.head = layer, torch.nn.Linear(layer.output_size, 2)

    def forward(self, x, lengths, resets):
        y, state = self.layer(x, lengths=lengths, resets=resets)
        return self.head(y), *flat(state)


def batch(B, T):
    return torch.randn(B, T, 3), torch.randint(0, T + 1, (B,)), torch.rand(B, T) < 0.2


@pytest.mark.parametrize(
    ("make", "compiler"),
    [
        (lambda: elman.nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True), "aot_eager"),
        pytest.param(lambda: Recurrent(mgu, 3, 5, zoneout=0.1).eval(), "inductor", marks=pytest.mark.slow),
    ],
)
def test_torch_compile_takes_the_whole_graph_once(make, compiler, native_calls):
    torch.compiler.reset()
    model = Tagger(make())
    fast = torch.compile(model, fullgraph=True, dynamic=True, backend=compiler)
    for at, arguments in enumerate([batch(4, 7), batch(6, 30)]):
        expected = with_gradients(model(*arguments), list(model.parameters()))
        native_calls.clear()
        with torch.compiler.set_stance("fail_on_recompile" if at else "default"):
            assert_all_close(with_gradients(fast(*arguments), list(model.parameters())), expected)
        assert set(native_calls) == {"forward", "backward"}


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_batch_and_time_free(strict, native_calls):
    model = Tagger(elman.nn.LSTM(3, 5, batch_first=True, bidirectional=True))
    B, T = torch.export.Dim("B"), torch.export.Dim("T")
    program = torch.export.export(
        model, batch(4, 7), dynamic_shapes=[(B, T, None), (B,), (B, T)], strict=strict
    )
    torch.export.save(program, file := io.BytesIO())
    arguments = batch(6, 31)
    expected = with_gradients(model(*arguments), list(model.parameters()))
    for module in (torch.export.load(file).module(), program.run_decompositions().module()):
        native_calls.clear()
        weights = [module.get_parameter(name) for name, _ in model.named_parameters()]
        assert_all_close(with_gradients(module(*arguments), weights), expected)
        assert set(native_calls) == {"forward", "backward"}
        tangents = [dual(lambda x, f=f: f(x, *arguments[1:])[0], arguments[0]) for f in (module, model)]
        assert_all_close(*tangents)


def test_training_does_not_import_dynamo():
    program = (
        "import sys, torch, elman; elman.nn.GRU(3, 5)(torch.ones(4, 2, 3))[0].sum().backward();"
        "assert 'torch._dynamo' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.usefixtures("compiled")
def test_every_gradient_has_memory_of_its_own(x):
    layer = elman.nn.LSTM(3, 5)
    gradients = torch.autograd.grad(layer(x)[0].sum(), layer.parameters())
    assert len({gradient.data_ptr() for gradient in gradients}) == 4


@pytest.mark.usefixtures("compiled")
def test_saved_tensors_may_be_rounded_by_a_hook_but_not_garbled():
    layer, x = (
        elman.nn.LSTM(512, 256),
        torch.randn(20, 16, 512),
    )  # the two passes would choose different groups

    def gradient(pack):
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor.float()):
            return torch.autograd.grad(layer(x)[0].square().sum(), layer.weight_hh_l0)

    assert_all_close(gradient(torch.Tensor.bfloat16), gradient(torch.Tensor.clone), 0.02)
    with pytest.raises(elman.errors.ShapeError, match="tape"):
        gradient(lambda tensor: tensor + 0.3)


def test_a_traced_reference_loop_checks_its_lengths(layers, x):
    torch.compiler.reset()
    fast = torch.compile(layers[0].double(), fullgraph=True, backend="aot_eager")
    assert not fast(x.double(), lengths=torch.tensor([4, 1]))[0][1, 1:].any()
    with pytest.raises(RuntimeError, match="lengths from 0"):
        fast(x.double(), lengths=torch.tensor([5, 1]))
