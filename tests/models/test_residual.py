"""The block that a task puts around a mixing layer, and the tasks with one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from layer_checks import assert_all_close
from tiny_tasks import tiny
from torch.nn.functional import conv1d, pad, rms_norm, silu

import elman
from elman.cells import CLASSIC, MIXING_LAYERS, deltanet
from elman.models.backbone import accepts, build_backbone, count_weights
from elman.models.config import BackboneConfig, backbone_defaults
from elman.models.residual import as_layer
from elman.ops import Output, linear, sigmoid

QUICK = {"progress": False, "threads": 1}


@elman.cell
def narrow(x, h):
    h = sigmoid(linear("f", x)) * h + linear("u", x)
    return Output(linear("out", h, width=3)), h


@elman.cell
def with_a_skip(x, h):
    h = 0.5 * h + linear("u", x)
    return Output(x + linear("out", h)), h


def test_the_graph_decides_and_not_the_name():
    for cell in (*MIXING_LAYERS.values(), narrow):
        block = as_layer(replace(cell, name="lstm"), 8, 8)
        assert "block_norm_gain" in block.sized(8, 8).shapes
        assert as_layer(block, 8, 8) is block
        assert backbone_defaults(cell).layers == 2
    for cell in (*CLASSIC.values(), with_a_skip):
        assert as_layer(named := replace(cell, name="mamba"), 8, 8) is named


@pytest.mark.parametrize("cell", [deltanet, narrow], ids=lambda cell: cell.name)
def test_a_block_computes_its_equations(cell):
    config, x = BackboneConfig(8, 1), torch.randn(2, 5, 8)
    block, bare = build_backbone(cell, 8, config), elman.nn.Recurrent(cell, 8, 8)
    for weight in block.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    bare.load_state_dict({name: block.state_dict()[name] for name in bare.state_dict()})
    w = {
        name.removeprefix("block_"): weight
        for name, weight in block.cell_weights().items()
        if "block" in name
    }

    def entry(x, prefix):
        normed = rms_norm(x, [8], w[prefix + "norm_gain"])
        return normed + conv1d(pad(normed.mT, (3, 0)), w[prefix + "conv_weight"][:, None], groups=8).mT

    with elman.backend("reference"):
        y = x + bare(entry(x, ""))[0] @ w.get("projection_weight0", torch.eye(8)).T
        gate, up = (entry(y, "mlp_") @ w[f"{name}_weight0"].T for name in ("gate", "up"))
        assert_all_close(block(x)[0], y + (silu(gate) * up) @ w["down_weight0"].T)
    assert count_weights(cell, 8, config) == sum(weight.numel() for weight in block.parameters())
    assert not accepts(cell, 5, config)


@pytest.mark.parametrize("task", ["classify", "tag", "regress", "forecast", "translate", "caption"])
def test_a_task_trains_saves_and_loads_one(task, tmp_path):
    data, options = tiny(task, tmp_path)
    model = elman.train(task, data, cell="deltanet", steps=3, **options | QUICK)
    model.save(tmp_path / "m.elman")
    loaded = elman.load(tmp_path / "m.elman")
    networks = [loaded.bundle.network, *loaded.bundle.networks.values()]
    assert {"block_up_weight0" in one.weights for network in networks for one in network.cells} == {True}
    ours, theirs = (one.evaluate(data, train=data) for one in (loaded, model))
    assert ours == theirs


@pytest.mark.parametrize("cell", ["deltanet", "lstm"])
def test_a_text_model_learns_and_is_fine_tuned_from_where_it_was(cell, tmp_path):
    (text := tmp_path / "a.txt").write_text("the cat sat. the dog ran.\n" * 60)
    options = {"batch": 4, "window": 12, **QUICK}
    model = elman.train(
        "text", text, cell=cell, hidden=40, layers=2, steps=80, dropout=0, learning_rate=0.02, **options
    )
    model.save(tmp_path / "m.elman")
    loss = elman.load(tmp_path / "m.elman").evaluate(text)["loss"]
    assert loss < 0.3
    tuned = elman.train("text", text, init=tmp_path / "m.elman", steps=2, learning_rate=1e-7, **options)
    assert tuned.info()["parameters"] == model.info()["parameters"]
    np.testing.assert_allclose(tuned.evaluate(text)["loss"], loss, rtol=1e-3)
