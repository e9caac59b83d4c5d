"""Layers under CPU autocast. Without the instruction, the same arithmetic runs written out in float32."""

import io

import pytest
import torch

import elman
from elman.models.head import chunked_loss
from elman.nn import native
from elman.training import device
from elman.training.options import Options


@pytest.fixture
def _native_bfloat16(monkeypatch):
    monkeypatch.setattr(native, "has_bfloat16", lambda: True)


def results(layer, x, autocast):
    with elman.backend("compiled"), torch.autocast("cpu", enabled=autocast):
        y = layer(x)[0]
    return [y, *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])]


@pytest.mark.usefixtures("_native_bfloat16")
def test_operands_are_rounded_and_states_are_not():
    torch.manual_seed(0)
    layer, x = elman.nn.RNN(5, 19, batch_first=True), torch.randn(3, 4, 5, requires_grad=True)
    w_ih, w_hh, b_ih, b_hh = layer.parameters()
    h, expected = torch.zeros(3, 19), []
    for step in x.unbind(1):
        operands = (one.bfloat16().float() for one in (torch.cat([step, h], 1), torch.cat([w_ih, w_hh], 1)))
        expected.append(h := torch.tanh(torch.nn.functional.linear(*operands, b_ih + b_hh)))
    torch.testing.assert_close(results(layer, x, True)[0], torch.stack(expected, 1), atol=1e-5, rtol=0)
    with torch.autocast("cpu"):
        assert "bfloat16" in layer.explain()


@pytest.mark.usefixtures("_native_bfloat16")
@pytest.mark.parametrize("cell", ["lstm", "mamba"])
def test_gradients_are_float32_and_near_the_exact_ones(cell):
    torch.manual_seed(0)
    layer = elman.nn.Recurrent(getattr(elman.cells, cell), 24, 128)
    x = torch.randn(5, 33, 24, requires_grad=True)
    for rounded, exact in zip(results(layer, x, True), results(layer, x, False), strict=True):
        assert rounded.dtype == torch.float32
        assert 0 < (rounded - exact).norm() < 0.03 * exact.norm()


def test_a_cpu_without_the_instruction_computes_in_float32(monkeypatch):
    monkeypatch.setattr(native, "has_bfloat16", lambda: False)
    layer, x = elman.nn.GRU(5, 19), torch.randn(4, 3, 5, requires_grad=True)
    assert all(map(torch.equal, results(layer, x, True), results(layer, x, False)))


@pytest.mark.usefixtures("_native_bfloat16")
def test_training_follows_its_precision_and_saves_float32(monkeypatch):
    monkeypatch.setattr("elman.training.device.has_bfloat16", lambda: True)
    options = {"hidden": 16, "steps": 20, "progress": False, "device": "cpu"}
    exact, rounded = (
        elman.train("text", io.StringIO("the red fox ran far\n" * 200), precision=precision, **options)
        for precision in ("float32", "bfloat16")
    )
    assert 0 < abs(rounded.training["valid_loss"] - exact.training["valid_loss"]) < 0.02
    assert rounded.bundle.network.embedding.dtype == "float32"


@pytest.mark.usefixtures("_native_bfloat16")
def test_the_compiled_loss_rounds_its_operands_only():
    torch.manual_seed(0)
    y, head, targets = torch.randn(1701, 37), torch.nn.Linear(37, 70), torch.randint(70, (1701,))
    with torch.autocast("cpu"):
        ours = chunked_loss(y, head.weight, head.bias, targets, 0.0)
    logits = y.bfloat16().double() @ head.weight.bfloat16().double().T + head.bias
    theirs = torch.nn.functional.cross_entropy(logits, targets, reduction="sum").float()
    results = ([loss, *torch.autograd.grad(loss, head.bias)] for loss in (ours, theirs))
    torch.testing.assert_close(*results, rtol=1e-6, atol=2e-4)


@pytest.mark.usefixtures("_native_bfloat16")
@pytest.mark.parametrize(
    ("faster", "allowed", "weights", "expected"),
    [
        (True, True, 10**5, True),
        (False, True, 10**5, False),
        (True, True, 100, False),
        (True, False, 10**5, False),
    ],
)
def test_auto_takes_bfloat16_where_it_pays_and_never_to_validate(
    faster, allowed, weights, expected, monkeypatch
):
    monkeypatch.setattr(device, "has_bfloat16", lambda: True)
    monkeypatch.setattr(device, "bfloat16_is_faster", lambda: faster)
    with device.seeded(Options(device="cpu")):
        if allowed:
            device.allow_bfloat16()
        for validating, recurrent in ((False, False), (False, True), (True, False)):
            with device.precision(torch.device("cpu"), validating, weights, recurrent):
                assert native.uses_bfloat16() == (expected and not validating)
                assert torch.is_autocast_enabled("cpu") == (native.uses_bfloat16() and not recurrent)
