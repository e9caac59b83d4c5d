"""An ordinary PyTorch training loop around a cell of your own, with `Scan` in place of the loop over time.

    python examples/training_loop.py

The network learns the adding problem: of 30 numbers, two are marked, and it must give their sum. It is then saved
whole, and streamed without torch.
"""

import torch
from torch import nn

import elman


class MinimalGatedUnit(nn.Module):
    def __init__(self, inputs, units):
        super().__init__()
        self.gate, self.candidate = nn.Linear(inputs + units, units), nn.Linear(inputs + units, units)
        nn.init.constant_(self.gate.bias, -2.0)  # start by remembering

    def forward(self, x, h):
        f = self.gate(torch.cat([x, h], -1)).sigmoid()
        return torch.lerp(h, self.candidate(torch.cat([x, f * h], -1)).tanh(), f)


class Adder(nn.Module):
    def __init__(self, units=32):
        super().__init__()
        self.rnn = elman.nn.Scan(MinimalGatedUnit(2, units), initial=torch.zeros(units))
        self.head = nn.Linear(units, 1)

    def forward(self, x):
        _, h = self.rnn(x)
        return self.head(h)


def batch(size, steps=30):
    numbers = torch.rand(size, steps)
    marks = torch.zeros(size, steps).scatter(1, torch.rand(size, steps).topk(2).indices, 1)
    return torch.stack([numbers, marks], -1), (numbers * marks).sum(1, keepdim=True)


def main(path="adder.elman"):
    torch.manual_seed(0)
    net = Adder()
    optimizer = torch.optim.Adam(net.parameters(), lr=0.02)
    for step in range(1, 401):
        x, y = batch(32)
        loss = nn.functional.mse_loss(net(x), y)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: training loss {loss.item():.4f}")

    elman.save(net, path, example=x)
    x, y = batch(500)
    error = ((elman.load(path).streams(500).feed(x, last=True) - y.numpy()) ** 2).mean()
    print(f"test loss, streamed: {error:.4f}; always answering 1 gives 0.167")
    return error


if __name__ == "__main__":
    main()
