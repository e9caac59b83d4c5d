"""Linear read-outs, fitted on one part of the rows, tuned on a second and scored on the third."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

Parts = tuple[Tensor, ...]  # of the rows: to fit on, to tune on, and to score on
_PENALTIES = torch.logspace(-7, 3, 11, dtype=torch.float64)  # for features of variance 1
_PULL = 0.3


class Readout:
    """Ridge regression from these features. What depends on them alone is computed once, for any targets."""

    def __init__(self, features: Parts) -> None:
        mean, spread = features[0].mean(0), features[0].std(0)
        # A unit that hardly moved where the fit was made must not rule where it is scored.
        scale = torch.where(spread > 1e-6 * mean.abs(), spread, torch.inf)
        self.parts = [((part - mean) / scale).clamp(-30, 30) for part in features]
        fit, tune = ((part.T @ part).double() / len(part) for part in self.parts[:2])
        variances, axes = torch.linalg.eigh(fit)
        kept = variances > 1e-7 * variances[-1]
        self.variances, self.axes = variances[kept, None], axes[:, kept]
        self.tuning = self.axes.T @ tune @ self.axes

    def predict(self, targets: Parts) -> tuple[Tensor, Tensor]:
        """Each target less its mean, on the rows to tune and to score on. Each gets the penalty that suits it."""
        mean = targets[0].mean(0)
        fit, tune = (
            self.axes.T @ (part.T @ (wanted - mean)).double() / len(part)
            for part, wanted in zip(self.parts[:2], targets, strict=False)
        )
        weights = fit / (self.variances + _PENALTIES[:, None, None])  # [penalties, axes, targets]
        errors = (weights * (self.tuning @ weights - 2 * tune)).sum(1)
        best = weights[errors.argmin(0), :, torch.arange(len(mean))]
        matrix = (self.axes @ best.T).float()
        return self.parts[1] @ matrix, self.parts[2] @ matrix

    def squared_errors(self, targets: Parts) -> Tensor:
        """[rows to score on, targets]."""
        return (targets[2] - targets[0].mean(0) - self.predict(targets)[1]).square()

    def surprises(self, labels: Parts, classes: int) -> Tensor:
        """The nats spent on each label to score on, by a softmax over a scale and a shift of each class's fit."""
        marks = tuple(one_hot(part, classes).float() for part in labels[:2])
        shares = (marks[0].sum(0) + 0.5) / (len(marks[0]) + 0.5 * classes)
        tune, score = (part / shares for part in self.predict(marks))
        scale, shift = _calibrate(tune, labels[1], shares.log())
        return cross_entropy(score * scale + shift, labels[2], reduction="none")


def _calibrate(fits: Tensor, labels: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """Newton's method, with a weak pull towards the classes' plain frequencies."""
    spread = fits.std(0) + 1e-3
    fits, marks = fits / spread, one_hot(labels, fits.shape[1])

    def scores(both: Tensor) -> Tensor:
        return fits * both[0] + both[1] + start

    def cost(both: Tensor) -> float:
        return float(cross_entropy(scores(both), labels, reduction="sum") + _PULL * both.square().sum() / 2)

    both = torch.zeros(2, fits.shape[1])  # the scales and the shifts
    least = cost(both)
    for _ in range(25):
        shares = scores(both).softmax(1).clamp(min=1e-12)  # denormals are slow
        slope = torch.stack([((shares - marks) * fits).sum(0), (shares - marks).sum(0)]) + _PULL * both
        step = torch.linalg.solve(_hessian(fits, shares), slope.flatten().double()).float().view(2, -1)
        size = next((size for size in 0.5 ** torch.arange(12) if cost(both - size * step) < least), 0.0)
        both, before = both - size * step, least
        least = cost(both)
        if before - least < 5e-4 * len(labels):
            break
    return both[0] / spread, both[1] + start


def _hessian(fits: Tensor, shares: Tensor) -> Tensor:
    """Of that cost, over all the scales and then all the shifts."""
    classes = fits.shape[1]
    moved = torch.cat([shares * fits, shares], 1)
    square, (mixed, plain) = (moved[:, :classes] * fits).sum(0), moved.sum(0).view(2, -1)
    own = torch.diag(torch.cat([square, plain]) + _PULL) + mixed.diag(classes) + mixed.diag(-classes)
    return (own - moved.T @ moved).double()
