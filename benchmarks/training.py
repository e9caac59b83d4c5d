"""Characters a second of `elman train text`, beside a plain PyTorch loop. Run nothing else meanwhile.

python benchmarks/training.py [--precision bfloat16] [--seconds 3]

elman's time is that of its whole training loop, validation included. Neither side counts start-up.
"""

import argparse
import statistics
import time

import torch
from data import public
from torch import nn

import elman

B, T, D = 32, 64, 32
SIZES = ((96, 1), (256, 1), (448, 2))
ROUNDS = 3


class PlainLoop(nn.Module):
    def __init__(self, text, hidden, layers):
        super().__init__()
        numbers = {character: number for number, character in enumerate(sorted(set(text)))}
        self.rows = torch.tensor([numbers[character] for character in text[: len(text) // B * B]]).view(B, -1)
        self.embedding, self.head = nn.Embedding(len(numbers), D), nn.Linear(hidden, len(numbers))
        self.lstm = nn.LSTM(D, hidden, layers, batch_first=True)
        self.optimizer = torch.optim.AdamW(self.parameters(), fused=True)

    def seconds(self, steps, autocast=False):
        began = time.perf_counter()
        for step in range(steps):
            tokens = self.rows[:, step * T % (self.rows.shape[1] - T - 1) :][:, : T + 1]
            with torch.autocast("cpu", enabled=autocast):
                logits = self.head(self.lstm(self.embedding(tokens[:, :-1]))[0])
                loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
            self.optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self.parameters(), 1.0)
            self.optimizer.step()
        return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="float32", help="with bfloat16, autocast is a further peer")
    parser.add_argument("--seconds", type=float, default=5, help="of each turn")
    given = parser.parse_args()
    torch.set_num_threads(2)
    path = public("tinyshakespeare/input.txt")
    peers = {"plain loop": False} | ({"under autocast": True} if given.precision != "float32" else {})
    ratios = {peer: [] for peer in peers}
    for hidden, layers in SIZES:
        plain = PlainLoop(path.read_text(), hidden, layers)
        plain.seconds(2)
        steps = max(5, round(given.seconds * 3 / plain.seconds(3)))
        options = {"hidden": hidden, "layers": layers, "batch": B, "window": T, "precision": given.precision}
        # Validation takes the share that it has in a run of full length, and not a short run's minimum.
        options |= {"valid_fraction": 0.02 * steps * B * T / path.stat().st_size, "progress": False}
        elman.train("text", path, steps=1, **options)
        turns = {name: [] for name in ("elman", *peers)}
        for _ in range(ROUNDS):
            turns["elman"].append(elman.train("text", path, steps=steps, **options).curve[-1]["seconds"])
            for peer, autocast in peers.items():
                turns[peer].append(plain.seconds(steps, autocast))
        speeds = {name: steps * B * T / statistics.median(seconds) for name, seconds in turns.items()}
        for peer in peers:
            ratios[peer].append(speeds["elman"] / speeds[peer])
        print(
            f"{hidden} x {layers}:", *(f"{name} {speed:,.0f}" for name, speed in speeds.items()), flush=True
        )
    for peer, found in ratios.items():
        print(
            f"Against the {peer}: mean {statistics.geometric_mean(found):.2f}, of",
            *(f"{x:.2f}" for x in found),
        )


if __name__ == "__main__":
    main()
