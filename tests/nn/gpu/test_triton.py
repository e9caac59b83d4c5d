import pytest
import torch
from comparing import check, errors, random_state
from linear_cells import LINEAR
from random_cells import random_cell
from torch.nn.utils.rnn import pack_padded_sequence

import elman
from elman.cells import BUILT_IN, CLASSIC, projected_lstm
from elman.compiler.triton import scan
from elman.errors import BackendError, ShapeError
from elman.nn import Recurrent
from elman.nn.gpu import loops, stepped
from elman.nn.paths import why_only_torch

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on lanes that are masked anyway
ON_GPU = torch.cuda.is_available()
FUSED_SEEDS = (2, 5)  # random cells with several matmuls, and no reduction


@pytest.fixture(params=["whole", "stepped"])
def way(request, monkeypatch, ways):
    """Runs a test with the loop in one kernel, and with it in segments of three steps."""
    if request.param == "stepped":
        monkeypatch.setattr(loops.Pass, "most_rows", lambda *_: 0)
        monkeypatch.setattr(stepped, "SEGMENT", 3)
    yield request.param
    assert ways[request.param]


def padded(lengths, steps, width):
    x = torch.randn(len(lengths), steps, width)
    return x.masked_fill((torch.arange(steps) >= torch.tensor(lengths)[:, None])[..., None], torch.nan)


@pytest.mark.parametrize(
    "name", [name for name, cell in CLASSIC.items() if any(cell.sized(4, 4).recurrent_weights())]
)
@pytest.mark.slow
def test_built_in_cells(device, way, name):
    check(Recurrent(BUILT_IN[name], 3, 5, device=device), torch.randn(2, 4, 3))


@pytest.mark.parametrize("name", ["indrnn", *LINEAR])
def test_cells_without_matmuls_in_the_loop(device, ways, name):
    layer = Recurrent((BUILT_IN | LINEAR)[name], 3, 70, device=device)
    check(layer, padded([3], 4, 3), lengths=[3])
    assert ways == {"whole": 2}


@pytest.mark.parametrize("stepwise", [False, True])
@pytest.mark.parametrize("seed", range(24 if ON_GPU else 4))
def test_random_cells(device, monkeypatch, triton_launches, seed, stepwise):
    if stepwise:
        monkeypatch.setattr(loops.Pass, "most_rows", lambda *_: 0)
        monkeypatch.setattr(stepped, "SEGMENT", 2)
    lengths = [3, 1, 0] if stepwise else [3, 1]
    layer = Recurrent(random_cell(seed), 4, (5, 8, 19)[seed % 3], device=device)
    resets = torch.rand(len(lengths), 3) < 0.3 if seed % 2 else None
    check(layer, padded(lengths, 3, 4), lengths=lengths, resets=resets, read=True, tolerance=1e-4)
    assert triton_launches


@pytest.mark.parametrize(
    "cell",
    [BUILT_IN["peephole"], projected_lstm(3), *map(random_cell, FUSED_SEEDS)],
    ids=lambda cell: cell.name,
)
def test_matmuls_inside_the_kernels(device, monkeypatch, cell):
    tiles, choose = [], loops.choose_tile
    monkeypatch.setattr(loops.Pass, "most_rows", lambda *_: 0)
    monkeypatch.setattr(loops, "choose_tile", lambda *given: tiles.append(choose(*given)) or tiles[-1])
    layer, lengths = Recurrent(cell, 4, 19, device=device), [3, 0, 2] * 6
    with torch.backends.cudnn.flags(enabled=False, allow_tf32=True):
        check(layer, padded(lengths, 3, 4), lengths=lengths, read=True, tolerance=3e-3)
    assert tiles == [(16, 16)] * 2


def test_padding_resets_and_both_directions(device, way):
    layer, lengths = Recurrent(BUILT_IN["gru"], 2, 3, bidirectional=True, device=device), [2, 0, 4]
    check(layer, padded(lengths, 4, 2), lengths=lengths, resets=torch.rand(3, 4) < 0.4)


def test_time_major_with_a_projection(device, way):
    check(elman.nn.LSTM(3, 6, proj_size=2, bidirectional=True, device=device), torch.randn(4, 2, 3))


def test_packed_input_matches_torch(device, way):
    theirs = torch.nn.GRU(3, 4, device=device)
    ours = elman.nn.GRU(3, 4, device=device)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(4, 2, 3, device=device, requires_grad=True)

    def results(layer):
        y, h = layer(pack_padded_sequence(x, [2, 4], enforce_sorted=False))
        return y.data, h, torch.autograd.grad(y.data.square().sum() + h.sum(), [x, *layer.parameters()])

    torch.testing.assert_close(results(ours), results(theirs))


def test_regularisers_draw_the_reference_masks(device, way):
    layer = Recurrent(
        BUILT_IN["lstm"], 3, 4, recurrent_dropout=0.3, zoneout=0.3, weight_drop=0.3, device=device
    )
    x = torch.randn(2, 4, 3, device=device)

    def results(backend):
        torch.manual_seed(1)
        with elman.backend(backend):
            y, state = layer(x)
        return y, state, torch.autograd.grad(y.sum(), list(layer.parameters()))

    torch.testing.assert_close(results("compiled"), results("reference"))


@pytest.mark.parametrize("name", ["lstm", "slstm", "minlstm"])
def test_huge_inputs_saturate_and_nan_stays_in_its_row(device, ways, name):
    layer = Recurrent(BUILT_IN[name], 1, 3, device=device)
    x = torch.tensor([[90, -90, 1e4, -1e4, 1e30], [1, torch.nan, 1, 1, 1]], device=device)[..., None]
    with torch.no_grad():
        y = layer(x)[0]
        with elman.backend("reference"):
            torch.testing.assert_close(y, layer(x)[0], equal_nan=True, rtol=1e-4, atol=1e-5)
    assert y[0].isfinite().all()
    assert y[1, 1:].isnan().all()
    assert ways.total() == 1


@pytest.mark.parametrize("name", LINEAR)
def test_scan(device, ways, name):
    steps = scan.TILE + 5
    layer = Recurrent(LINEAR[name], 3, 2, device=device)
    check(layer, torch.randn(1, steps, 3), read=True)
    assert ways["scan"] == (1 if name == "normalised" else 2)  # its backward step has reductions


@pytest.mark.parametrize(("name", "spans"), [("diagonal", 1), ("mingru", 3), ("cascade", 2)])
def test_scan_with_padding_resets_and_spans(device, ways, monkeypatch, name, spans):
    monkeypatch.setattr(loops.Pass, "_spans", lambda *_: spans)
    steps = scan.TILE + 9
    layer, lengths = Recurrent(LINEAR[name], 2, 1, bidirectional=True, device=device), [steps - 2]
    check(layer, padded(lengths, steps, 2), lengths=lengths, resets=torch.rand(1, steps) < 0.1)
    assert ways == {"scan": 4}


def test_a_reset_clears_nan_in_a_scan(device, ways):
    x, resets = torch.randn(1, 20, 2, device=device), torch.arange(20)[None] == 11
    x[0, 3] = torch.nan
    with torch.no_grad():
        y = Recurrent(LINEAR["mingru"], 2, 2, device=device)(x, resets=resets)[0]
    assert y[0].isnan().all(1).tolist() == [3 <= t < 11 for t in range(20)]
    assert ways == {"scan": 1}


def test_16_bit_layers_keep_their_states_in_float32(device, way, monkeypatch):
    if not ON_GPU:
        monkeypatch.setattr(elman.nn.dispatch, "why_not_compiled", why_only_torch)
    layer = Recurrent(BUILT_IN["gru"], 4, 8, device=device, dtype=torch.float16)
    x = torch.randn(2, 4, 4).half()
    assert layer(x.to(device))[0].dtype == torch.float16
    assert max(errors(layer, x, {"h": random_state(layer, 2)["h"].half()}).values()) < 3e-3


def test_frozen_weights_and_unused_results(device, way):
    layer = Recurrent(BUILT_IN["lstm"], 3, 4, device=device).requires_grad_(False)
    x = torch.randn(2, 4, 3, device=device, requires_grad=True)
    found = torch.autograd.grad(layer(x)[1]["c"].sum(), x)
    with elman.backend("reference"):
        torch.testing.assert_close(found, torch.autograd.grad(layer(x)[1]["c"].sum(), x))


def test_the_output_may_be_changed_before_the_backward_pass(device, ways):
    layer, x = Recurrent(BUILT_IN["rnn"], 2, 3, device=device), torch.randn(1, 3, 2, device=device)

    def gradients():
        return torch.autograd.grad(layer(x)[0].mul_(2).sum(), list(layer.parameters()))

    found = gradients()
    with elman.backend("reference"):
        torch.testing.assert_close(found, gradients())
    assert ways.total() == 2


def test_second_derivatives_fall_back(device, ways):
    layer = Recurrent(BUILT_IN["gru"], 2, 3, device=device)
    x = torch.randn(1, 3, 2, device=device, requires_grad=True)

    def second():
        (first,) = torch.autograd.grad(layer(x)[0].sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)

    found = second()
    assert ways.total() == 1
    with elman.backend("reference"):
        torch.testing.assert_close(found, second())
    with elman.backend("compiled"), pytest.raises(BackendError, match="itself differentiated"):
        second()


@pytest.mark.parametrize("shape", [(0, 4, 2), (3, 0, 2)])
def test_empty_batches(device, shape):
    y, state = Recurrent(BUILT_IN["gru"], 2, 5, device=device)(torch.zeros(shape, device=device))
    assert (y.shape, state["h"].shape) == ((*shape[:2], 5), (1, shape[0], 5))


@pytest.mark.parametrize("length", [-1, 5])
def test_bad_lengths_are_refused(device, length):
    with pytest.raises(ShapeError, match=f"row 1 has length {length}"):
        Recurrent(BUILT_IN["gru"], 2, 5, device=device)(
            torch.zeros(2, 4, 2, device=device), lengths=[1, length]
        )
