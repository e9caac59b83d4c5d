"""What the interpreter cannot show: real sizes, CUDA graphs, streams and the precision switches."""

import copy
import threading

import pytest
import torch
from comparing import check, errors, everything, random_state
from linear_cells import LINEAR

import elman
from elman.cells import BUILT_IN
from elman.nn import Recurrent
from elman.nn.gpu import stepped

pytestmark = pytest.mark.usefixtures("gpu")


def gradients(layer, x, **options):
    y = layer(x, **options)[0]
    return y, torch.autograd.grad(y.square().sum(), list(layer.parameters()))


@pytest.mark.parametrize(
    ("name", "hidden", "way"),
    [
        ("lstm", 128, "whole"),
        ("gru", 100, "whole"),
        ("lnlstm", 64, "whole"),
        ("rnn", 256, "whole"),
        ("indrnn", 300, "whole"),
        ("gru", 300, "stepped"),
        ("lnlstm", 200, "stepped"),
        ("slstm", 512, "stepped"),
    ],
)
def test_real_sizes(device, ways, name, hidden, way):
    layer = Recurrent(BUILT_IN[name], 24, hidden, bidirectional=True, device=device)
    steps = 30 if name == "lnlstm" else 150  # it is chaotic, so rounding grows with time
    for _ in range(3):  # launched, recorded, replayed
        lengths, resets = torch.randint(steps + 1, (9,)), torch.rand(9, steps) < 0.05
        check(layer, torch.randn(9, steps, 24), lengths=lengths, resets=resets, tolerance=3e-4)
    assert ways[way] >= 6


@pytest.mark.parametrize("name", ["mingru", "diagonal", "qrnn", "cascade", "switched"])
@pytest.mark.parametrize(("batch", "steps"), [(2, 1500), (200, 70)])
def test_long_scans(device, ways, name, batch, steps):
    layer = Recurrent(LINEAR[name], 8, 50, bidirectional=True, device=device)
    lengths, resets = torch.randint(steps // 2, steps, (batch,)), torch.rand(batch, steps) < 0.002
    check(layer, torch.randn(batch, steps, 8), lengths=lengths, resets=resets, tolerance=1e-4)
    assert set(ways) == {"scan"}


def test_steps_are_replayed_and_calls_do_not_share_results(device, monkeypatch):
    replays, play = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(play(graph)))
    layer, xs = Recurrent(BUILT_IN["gru"], 8, 256, device=device), torch.randn(3, 4, 10, 8, device=device)

    def results():
        ys = [layer(x)[0] for x in xs]
        return ys, torch.autograd.grad(sum(y.square().sum() for y in ys), list(layer.parameters()))

    found = results()
    assert len(replays) >= 2
    with elman.backend("reference"):
        torch.testing.assert_close(found, results(), rtol=1e-4, atol=1e-4)


def test_threads_and_streams(device):
    layer, xs = Recurrent(BUILT_IN["gru"], 8, 256, device=device), torch.randn(4, 4, 70, 8, device=device)
    expected, found = [gradients(layer, x) for x in xs], {}
    torch.cuda.synchronize()

    def work(at):
        own = copy.deepcopy(layer)
        torch.cuda.synchronize()
        ready.wait()
        with torch.cuda.stream(torch.cuda.Stream() if at % 2 else None):
            found[at] = [gradients(own, xs[at]) for _ in range(4)][-1]

    ready, threads = threading.Barrier(4), [threading.Thread(target=work, args=(at,)) for at in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.cuda.synchronize()
    torch.testing.assert_close([found[at] for at in range(4)], expected)


def test_training_after_inference_mode(device):
    stepped._arenas.clear()
    layer, x = Recurrent(BUILT_IN["gru"], 8, 256, device=device), torch.randn(4, 10, 8, device=device)
    with torch.inference_mode():
        ys = [layer(x)[0] for _ in range(3)]
    torch.testing.assert_close(gradients(layer, x)[0], ys[-1])


@pytest.mark.parametrize(("name", "hidden"), [("gru", 32), ("gru", 256), ("mingru", 32)])
def test_inside_the_callers_cuda_graph(device, name, hidden):
    layer, x = Recurrent(BUILT_IN[name], 8, hidden, device=device), torch.randn(4, 20, 8, device=device)
    gradients(layer, x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = gradients(layer, x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(found, gradients(layer, x))


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_torch_compile(device, ways, mode):
    layer, x = Recurrent(BUILT_IN["gru"], 8, 256, device=device), torch.randn(4, 20, 8, device=device)
    compiled = torch.compile(layer, fullgraph=True, mode=mode)
    for _ in range(3):
        torch.testing.assert_close(gradients(compiled, x), gradients(layer, x))
    assert ways == {"stepped": 12}


@pytest.mark.parametrize("hidden", [128, 512])
@pytest.mark.parametrize("tf32", [False, True])
def test_as_accurate_as_cudnn_under_its_switch(ways, hidden, tf32):
    layer, x = Recurrent(BUILT_IN["lstm"], hidden, hidden, device="cuda"), torch.randn(16, 50, hidden)
    state, before = random_state(layer, 16), torch.backends.cuda.matmul.fp32_precision
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=tf32):
        theirs = max(errors(layer, x, state).values())
        assert not ways
        ours = max(errors(layer, x, state, lengths=[50] * 16).values())
    assert ours < 2 * theirs + 1e-6
    assert (ours > 2e-5) == tf32
    assert torch.backends.cuda.matmul.fp32_precision == before


@pytest.mark.parametrize(("name", "hidden"), [("peephole", 64), ("lstm", 256), ("mingru", 64)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(device, name, hidden, dtype):
    layer, x = Recurrent(BUILT_IN[name], 32, hidden, device=device), torch.randn(8, 40, 32)
    state = random_state(layer, 8)
    exact = everything(layer, x, state)
    with torch.autocast("cuda", dtype):
        assert layer(x.to(device, dtype))[1]["h"].dtype == torch.float32
        found = everything(layer, x, state)
    error = max((found[name] - y).norm() / y.norm() for name, y in exact.items())
    assert torch.finfo(dtype).eps / 50 < error < 2 * torch.finfo(dtype).eps


def test_explain_names_the_path():
    def explained(name, hidden, **options):
        return Recurrent(BUILT_IN[name], 8, hidden, device="cuda", **options).explain()

    assert explained("lstm", 64).startswith("lstm: cuDNN")
    assert "one kernel for all steps" in explained("peephole", 64)
    assert "CUDA graph" in explained("peephole", 512)
    assert "an associative scan" in explained("mingru", 64)
    assert "a scan in torch operations" in explained("mingru", 64, dtype=torch.float64)
