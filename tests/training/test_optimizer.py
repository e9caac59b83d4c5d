from copy import deepcopy

import pytest
import torch
from torch import nn

from elman.nn import internals
from elman.training.optimizer import AdamW


@pytest.mark.parametrize("fault", [None, "a private function has changed"], ids=["fused", "public"])
@pytest.mark.parametrize("size", [1e-3, 1e3], ids=["unclipped", "clipped"])
def test_the_updates_are_those_of_torchs_adamw_after_clipping(size, fault, monkeypatch):
    monkeypatch.setattr(internals, "FAULT", fault)
    torch.manual_seed(0)
    ours = nn.ModuleDict(
        {"table": nn.Embedding(5, 3), "backbone": nn.Linear(3, 40), "unused": nn.Linear(1, 1)}
    )
    theirs, optimizer = deepcopy(ours), AdamW(ours, dict(ours.named_parameters()), 0.1)
    groups = [
        {"params": [theirs.table.weight], "lr": 0.02, "weight_decay": 0},
        {"params": [theirs.backbone.weight], "weight_decay": 0.1},
        {"params": [theirs.backbone.bias], "weight_decay": 0},
    ]
    peer = torch.optim.AdamW(groups, lr=0.01, betas=(0.9, 0.99))
    for step in range(5):
        for network, one in ((ours, optimizer), (theirs, peer)):
            one.zero_grad()
            (
                size * (step + 1) ** 2 * network.backbone(network.table(torch.tensor(step))).square().mean()
            ).backward()
        norm = optimizer.gradient_norm()
        assert norm == pytest.approx(nn.utils.clip_grad_norm_(theirs.parameters(), 1).item(), rel=1e-5)
        assert (norm > 1) == (size > 1)
        optimizer.step(0.01, norm)
        peer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
