import copy

import pytest
import torch
from layer_checks import assert_all_close

import elman

pytestmark = pytest.mark.usefixtures("compiled")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        shared = torch.nn.GRU(6, 6)
        self.first = torch.nn.LSTM(3, 4, 2, dropout=0.5, bidirectional=True, proj_size=3)
        self.rest = torch.nn.ModuleList([shared, shared, torch.nn.RNN(6, 2, nonlinearity="relu", bias=False)])

    def forward(self, x):
        self.first.flatten_parameters()
        for layer in (self.first, *self.rest):
            x = layer(x)[0]
        return x


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_model_trains_on_with_the_optimiser_that_it_had():
    model, x = Model().eval(), torch.randn(7, 2, 3)
    plain = copy.deepcopy(model)
    optimisers = [torch.optim.SGD(each.parameters(), 0.5) for each in (model, plain)]
    random_state = torch.get_rng_state()
    assert elman.accelerate(model) is model
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not any(isinstance(module, torch.nn.RNNBase) for module in model.modules())
    assert model.rest[0] is model.rest[1]
    for each, optimiser in zip((model, plain), optimisers, strict=True):
        each(x).sum().backward()
        optimiser.step()
    assert list(model.state_dict()) == list(plain.state_dict())
    assert_all_close([model(x), model.state_dict()], [plain(x), plain.state_dict()])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_hooks_go_along():
    theirs, x = torch.nn.utils.weight_norm(torch.nn.GRU(3, 5), "weight_hh_l0"), torch.randn(4, 2, 3)
    ours = elman.accelerate(theirs)
    ours.weight_hh_l0_g.data *= 3
    assert isinstance(ours, elman.nn.GRU)
    assert_all_close(ours(x), theirs(x))


def test_a_subclass_is_left_with_a_warning():
    class Doubled(torch.nn.GRU):
        pass

    with pytest.warns(UserWarning, match="Doubled"):
        model = elman.accelerate(torch.nn.Sequential(Doubled(3, 5)))
    assert type(model[0]) is Doubled


def test_torchs_cells_are_left_with_a_warning():
    with pytest.warns(UserWarning, match="LSTMCell"):
        elman.accelerate(torch.nn.Sequential(torch.nn.LSTMCell(3, 5)))


def test_a_load_hook_follows_the_layer():
    model, seen = torch.nn.Sequential(torch.nn.GRU(3, 5)), []
    model[0].register_load_state_dict_pre_hook(lambda module, *_: seen.append(module))
    elman.accelerate(model).load_state_dict(model.state_dict())
    assert seen == [model[0]]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_layer_whose_file_would_compute_something_else_is_not_saved(tmp_path):
    class Doubled(elman.nn.GRU):
        def forward(self, x):
            return super().forward(2 * x)

    hooked = torch.nn.utils.weight_norm(torch.nn.GRU(3, 5), "weight_hh_l0")
    for layer, message in ((Doubled(3, 5), "forward of its own"), (hooked, "weight_hh_l0 is set by a hook")):
        with pytest.raises(elman.ElmanError, match=message):
            elman.save(layer, tmp_path / "layer.elman")
    assert not list(tmp_path.iterdir())
