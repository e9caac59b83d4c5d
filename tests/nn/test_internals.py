"""A torch whose private functions have changed gives slow results, and never wrong ones."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import elman
from elman.nn import internals

SCRIPT = """
import torch, torch._decomp, torch.nn.attention
del torch._C._len_torch_dispatch_stack, torch._C._autograd._top_saved_tensors_default_hooks
del torch.library.Library._register_fake, torch.nn.utils.stateless._reparametrize_module, torch._foreach_copy_
import elman, elman.nn.native, elman.nn.torch_cells
elman.nn.native.forward = elman.nn.torch_cells.load_library = None

x, theirs, cell = torch.randn(3, 50, 4), torch.nn.GRU(4, 5, batch_first=True), elman.nn.GRUCell(4, 5)
ours = elman.nn.GRU(4, 5, batch_first=True)
ours.load_state_dict(theirs.state_dict())
cell.load_state_dict({name[:-3]: weight for name, weight in theirs.state_dict().items()})
def results(layer, **more):
    y = layer(x, **more)[0]
    return torch.cat([one.flatten() for one in (y, *torch.autograd.grad(y.square().sum(), [*layer.parameters()]))])
for layer in ours, elman.nn.Scan(cell, torch.zeros(5)):
    assert torch.allclose(results(layer, lengths=[50] * 3), results(theirs), atol=1e-4, rtol=1e-4)
with torch.no_grad():
    assert torch.allclose(cell(x[:, 0]), theirs(x)[0][:, 0], atol=1e-6)
print(ours.explain())
"""


def test_this_torch_is_trusted():
    assert internals.FAULT is None


def test_layers_run_without_some_private_functions():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"reference.* because torch \S+ lacks torch\._C\._len", done.stdout)
    assert done.stderr.count("slow loops") == 1


@pytest.mark.parametrize(
    ("owner", "name", "changed"),
    [
        (internals, "transforms_active", lambda: False),
        (internals, "is_wrapped", lambda tensor: False),
        (internals, "dispatch_modes", lambda: 0),
        (internals, "saved_tensor_hooks", lambda _: None),
        (torch._C, "_is_any_autocast_enabled", lambda: False),
        (
            torch._C._dynamo.guards,
            "TensorGuards",
            lambda *_, **__: type("guard", (), {"check": torch.is_tensor}),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_function_that_behaves_otherwise_is_noticed(owner, name, changed, monkeypatch):
    monkeypatch.setattr(owner, name, changed)
    monkeypatch.setattr(internals, "FAULT", internals._fault())
    layer = elman.nn.Recurrent(elman.cells.gru, 2, 3)
    with (
        elman.backend("compiled"),
        pytest.raises(elman.errors.BackendError, match="changed a private function"),
    ):
        layer(torch.zeros(1, 4, 2))


def test_the_source_uses_no_private_function_that_is_not_looked_for():
    known = Path(internals.__file__).read_text(encoding="utf-8")
    for path in Path(elman.__file__).parent.rglob("*.py"):
        source = re.sub(r"from (torch\S*) import ", r"\1.", path.read_text(encoding="utf-8"))
        for name in re.findall(r"""(?<![\w."'])torch(?!\.ops)(?:\.\w+)*\._[a-zA-Z][\w.]*""", source):
            assert name in known or name == "torch._C.__file__", (
                f"{path.name} uses {name}: add it to nn/internals.py"
            )
