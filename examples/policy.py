"""A recurrent policy, trained by REINFORCE on rollouts in which episodes end at different times.

    python examples/policy.py

In a T-maze, a cue at the start says which way to turn at the end of a corridor. Acting takes one step at a time.
Learning takes a whole rollout in one compiled call, where `resets` keeps each episode from the one before.
"""

import torch
from torch import nn

import elman

MAZES, ROLLOUT = 32, 24


class Mazes:
    """An observation is the cue, which shows only at the first step, and whether the junction has come."""

    def __init__(self):
        self.cues, self.left = torch.zeros(MAZES), torch.zeros(MAZES, dtype=torch.int64)
        self._restart(torch.ones(MAZES, dtype=torch.bool))

    def observe(self):
        return torch.stack([self.cues * self.new, (self.left == 0).float()], -1)

    def act(self, turns):
        done = self.left == 0
        rewards = done * self.cues * (2 * turns - 1)
        self.left -= 1
        self._restart(done)
        return rewards

    def _restart(self, done):
        self.new = done
        self.cues = torch.where(done, 2.0 * torch.randint(2, (MAZES,)) - 1, self.cues)
        self.left = torch.where(done, torch.randint(2, 7, (MAZES,)), self.left)


class Policy(nn.Module):
    def __init__(self, units=16):
        super().__init__()
        self.rnn, self.head = elman.nn.GRU(2, units, batch_first=True), nn.Linear(units, 2)

    def forward(self, observations, state, resets):
        y, state = self.rnn(observations, state, resets=resets)
        return torch.distributions.Categorical(logits=self.head(y)), state


def main():
    torch.manual_seed(0)
    mazes, policy, state = Mazes(), Policy(), None
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.03)
    for update in range(1, 41):
        first_state, rollout = state, []
        with torch.no_grad():
            for _ in range(ROLLOUT):
                observation, new = mazes.observe(), mazes.new
                choices, state = policy(observation[:, None], state, new[:, None])
                turns = choices.sample()[:, 0]
                rollout.append((observation, new, turns, mazes.act(turns)))
        observations, resets, turns, rewards = (torch.stack(part, 1) for part in zip(*rollout, strict=True))

        choices, _ = policy(observations, first_state, resets)
        optimizer.zero_grad()
        (-choices.log_prob(turns) * rewards).mean().backward()
        optimizer.step()
        right = ((rewards > 0).sum() / (rewards != 0).sum()).item()
        if update % 10 == 0:
            print(f"update {update}: {right:.0%} of the turns were right")
    return right


if __name__ == "__main__":
    main()
