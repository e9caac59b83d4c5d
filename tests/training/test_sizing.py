import math
import time

import pytest

from elman.cells import lstm
from elman.models.config import BackboneConfig, find_cell
from elman.training.options import Options
from elman.training.sizing import Defaults, Ramp, Scaling, Workload, size_run, widest_in_time


@pytest.fixture(autouse=True)
def _stopped_clock(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)


def sized(seconds, tokens=1e6, planned=1e12, options=None, **limits):
    """A network of layers x hidden² weights, on a machine that does 1e9 weights x tokens a second."""

    def weights(config):
        return config.layers * config.hidden**2

    scaling = Scaling(
        widths=range(10, 1001, 10),
        tokens_per_weight=10,
        max_weights=lambda tokens: tokens,
        trial_weights=100,
        max_layers=3,
        **limits,
    )
    work = Workload(
        tokens=tokens,
        planned=planned,
        weights=weights,
        speed=lambda one: 1e9 / weights(one),
        deadline=seconds,
    )
    defaults = Defaults(hidden=scaling, dropout=Ramp(4, 0.1), learning_rate=lambda hidden, _: 1 / hidden)
    return size_run(defaults, options or Options(), lstm, work)


def test_the_budget_buys_the_weights_that_it_can_train():
    sizing = sized(16)  # 40,000 weights x 400,000 tokens
    assert (sizing.config, sizing.learning_rate) == (BackboneConfig(200, 1), 0.005)
    assert sizing.epochs == pytest.approx(0.4)
    assert sized(math.inf, planned=400_000) == sizing


def test_little_data_caps_the_size_and_its_many_epochs_bring_dropout():
    sizing = sized(1.6, tokens=10_000)
    assert (sizing.config.hidden, sizing.epochs, sizing.config.dropout) == pytest.approx((100, 16, 0.2))


@pytest.mark.parametrize(
    ("limits", "layers", "hidden"),
    [
        ({"deepen_past_width": 150}, 2, 140),
        ({"deepen_past_width": 10}, 3, 120),
        ({"deepen_past_weights": 5e4}, 1, 200),
    ],
)
def test_depth_takes_the_place_of_width(limits, layers, hidden):
    assert sized(16, **limits).config == BackboneConfig(hidden, layers)


def test_the_users_options_come_first_and_a_baseline_backbones_defaults_next():
    given = Options(hidden=7, layers=4, dropout=0.45, learning_rate=0.5)
    fixed = Defaults(hidden=64, dropout=0.3, learning_rate=0.004)
    for sizing in (sized(16, options=given), size_run(fixed, given, lstm)):
        assert (sizing.config, sizing.learning_rate) == (BackboneConfig(7, 4, 0.45), 0.5)
    sizing = size_run(fixed, Options(), find_cell("transformer"))
    assert (sizing.config, sizing.learning_rate) == (BackboneConfig(64, 2, 0.3), 0.002)


@pytest.mark.parametrize(("seconds", "width"), [(math.inf, 256), (801, 256), (799, 64), (101, 64), (1, 16)])
def test_a_network_is_narrowed_until_its_updates_fit(seconds, width):
    assert widest_in_time([256, 64, 16], lambda _: 0.8, 1000, seconds) == width
