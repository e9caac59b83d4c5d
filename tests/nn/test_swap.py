import copy
import io

import pytest
import torch
from layer_checks import assert_all_close

import elman
from elman.nn.swap import decelerate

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
    assert [type(layer) for layer in (model.first, *model.rest[1:])] == [
        elman.nn.LSTM,
        elman.nn.GRU,
        elman.nn.RNN,
    ]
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


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.cell = torch.nn.LSTM(3, 5), torch.nn.GRUCell(5, 2)

    def forward(self, x):
        h, c = self.rnn(x)[1]
        return self.cell((h if isinstance(self.rnn, torch.nn.LSTM) else c)[0])


@pytest.fixture
def models():
    plain = Classifier().eval()
    return elman.accelerate(copy.deepcopy(plain)), plain, torch.randn(4, 2, 3)


def test_a_model_that_asks_isinstance_computes_the_same(models):
    fast, plain, x = models
    assert (type(fast.rnn), type(fast.cell)) == (elman.nn.LSTM, elman.nn.GRUCell)
    assert_all_close(fast(x), plain(x))
    assert fast.rnn._all_weights == plain.rnn._all_weights
    assert_all_close(torch.compile(fast, fullgraph=True, backend="eager")(x), plain(x))
    assert not torch._dynamo.config.allow_rnn


def test_a_model_that_asks_for_the_exact_type_keeps_that_layer():
    class Exact(Classifier):
        def forward(self, x):
            return self.rnn(x)[1][type(self.rnn) is torch.nn.LSTM]

    with pytest.warns(UserWarning, match="rnn .* exact type"):
        model = elman.accelerate(Exact())
    assert (type(model.rnn), type(model.cell)) == (torch.nn.LSTM, elman.nn.GRUCell)


def test_a_pickle_needs_only_the_public_classes(models):
    fast, plain, x = models
    with torch.no_grad():
        fast(x)
    torch.save(fast, file := io.BytesIO())
    file.seek(0)
    with torch.serialization.safe_globals([Classifier, elman.nn.LSTM, elman.nn.GRUCell]):
        loaded = torch.load(file, weights_only=True)
    assert "compiled for" in loaded.rnn.explain()
    assert_all_close(loaded(x), plain(x))


def test_decelerate_gives_torchs_layers_with_the_same_parameters(models):
    fast, plain, x = models
    parameters = list(fast.parameters())
    assert decelerate(fast) is fast
    assert (type(fast.rnn), type(fast.cell)) == (torch.nn.LSTM, torch.nn.GRUCell)
    assert all(a is b for a, b in zip(parameters, fast.parameters(), strict=True))
    assert torch.equal(fast(x), plain(x))
    torch.save(fast, file := io.BytesIO())
    assert b"elman" not in file.getvalue()


def test_decelerate_says_what_torch_lacks():
    with pytest.warns(UserWarning, match="Recurrent.* no such layer"):
        decelerate(elman.nn.Recurrent(elman.cells.gru, 3, 5))
    with pytest.raises(elman.ElmanError, match="no zoneout"):
        decelerate(elman.nn.GRU(3, 5, zoneout=0.1))


@pytest.mark.filterwarnings("ignore")
def test_torchscript_and_onnx_see_torchs_operators(models):
    import onnxruntime

    fast, plain, x = models
    torch.onnx.export(fast, (x,), file := io.BytesIO(), dynamo=False, input_names=["x"])
    (y,) = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})
    assert_all_close([torch.from_numpy(y), torch.jit.script(fast)(x)], [plain(x)] * 2)


@pytest.mark.filterwarnings("ignore")
def test_quantisation_passes_no_layer_by_in_silence(models):
    fast, plain, x = models
    quantize = torch.ao.quantization.quantize_dynamic
    with pytest.warns(UserWarning, match="elman.nn.LSTM .*decelerate"):
        quantize(fast)
    assert torch.equal(quantize(decelerate(fast))(x), quantize(plain)(x))


def test_a_load_hook_follows_the_layer():
    model, seen = torch.nn.Sequential(torch.nn.GRU(3, 5)), []
    model[0].register_load_state_dict_pre_hook(lambda module, *_: seen.append(module))
    elman.accelerate(model).load_state_dict(model.state_dict())
    assert seen == [model[0]]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_layer_with_its_own_forward_or_a_hook_is_saved_as_it_computes(tmp_path):
    class Doubled(elman.nn.GRU):
        def forward(self, x):
            return super().forward(2 * x)

    hooked = torch.nn.utils.weight_norm(torch.nn.GRU(3, 5), "weight_hh_l0")
    hooked.weight_hh_l0_g.data *= 3  # weight_hh_l0 is stale until the hook runs
    x = torch.randn(7, 3)
    for layer in (Doubled(3, 5), hooked):
        elman.save(layer, tmp_path / "layer.elman")
        found = elman.load(tmp_path / "layer.elman").predict(x.numpy())
        torch.testing.assert_close(torch.from_numpy(found), layer(x)[0].detach())
