"""The probes on cells with a matrix state, or an output that is none of their states."""

import math

import numpy as np
import pytest
import torch
from known_cells import bare, layer, noise

import elman
from elman.analysis.probe.gates import measure_gates
from elman.analysis.probe.sampling import Sampler
from elman.analysis.probe.tracing import traces_of
from elman.cells import MIXING_LAYERS
from elman.models.backbone import build_backbone
from elman.models.config import BackboneConfig
from elman.nn.saved_layers import to_layers
from elman.ops import Output, outer, vecmat, weight, with_shape
from elman.tasks import as_model


@elman.cell
def decaying(x, S):
    """Row i of the matrix is a moving sum of the inputs, with its own decay. The output is a mix of the rows."""
    S = weight("decay", (2, 1)) * with_shape(S, (2, x.shape[0])) + outer(weight("key", (2,)), x)
    return Output(vecmat(weight("query", (2,)), S)), S


def test_a_matrix_state_with_a_known_decay():
    model = as_model(bare(layer(decaying, 3, 3, decay=[[0.8], [0.5]], key=[1, 1], query=[1, 0])))
    result = model.probe(noise(1500, 3), window=40)
    assert (result["gradient"]["of"], result["decay"]) == ("input", "exponential")
    assert (result["gamma"], result["effective_context"]) == (pytest.approx(0.8), 21)
    assert result["gates"]["forget"][0]["half_lives"] == pytest.approx([1] * 3 + [math.log(0.5, 0.8)] * 3)
    assert (result["recall"]["of"], result["recall"]["features"]) == ("state", 6)
    assert result["recall"]["held"] >= 1


@pytest.mark.parametrize("name", MIXING_LAYERS)
@torch.no_grad()
def test_the_sampled_states_are_those_of_the_layer(name):
    torch.manual_seed(0)
    backbone, x = build_backbone(MIXING_LAYERS[name], 8, BackboneConfig(8, 1)), noise(12, 8)
    subject = as_model(bare(*to_layers(backbone))).subject(x)
    with elman.backend("reference"):
        (trace,) = traces_of(subject, subject.batch(np.array([11]), 11))
        expected = backbone(torch.tensor(x[None, :7], dtype=torch.float32))[1]
        gates = measure_gates(Sampler(subject, 0, None, 16))
    for state, found in trace.states_before(np.arange(12)[None] == 7).items():
        torch.testing.assert_close(found[0], expected[state].flatten(), atol=1e-5, rtol=1e-4)
    assert gates["forget"]
    assert not any(
        "conv" in one.get("state", one.get("gate")) for one in gates["forget"] + gates["saturation"]
    )
