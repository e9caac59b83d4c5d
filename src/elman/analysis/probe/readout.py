"""Linear read-outs (linear probes): fitted on training rows, tuned on validation rows and scored on test rows."""

from __future__ import annotations

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

Splits = tuple[Tensor, ...]  # the training, validation and test rows
_PENALTIES = torch.logspace(-7, 3, 11, dtype=torch.float64)  # for features of variance 1
_PRIOR = 0.3  # the L2 penalty that pulls a calibration towards the class frequencies


class Readout:
    """Ridge regression from fixed features. Their eigendecomposition is computed once, for any targets."""

    def __init__(self, features: Splits) -> None:
        mean, std = features[0].mean(0), features[0].std(0)
        # A feature that hardly varies on the training rows must not dominate on the others.
        scale = torch.where(std > 1e-6 * mean.abs(), std, torch.inf)
        self.features = [((split - mean) / scale).clamp(-30, 30) for split in features]
        train, valid = ((split.T @ split).double() / len(split) for split in self.features[:2])
        variances, axes = torch.linalg.eigh(train)
        kept = variances > 1e-7 * variances[-1]
        self.variances, self.axes = variances[kept, None], axes[:, kept]
        self.valid_covariance = self.axes.T @ valid @ self.axes

    def predict(self, targets: Splits) -> tuple[Tensor, Tensor]:
        """The centred predictions on the validation and the test rows. Each target gets its own best penalty."""
        mean = targets[0].mean(0)
        train, valid = (
            self.axes.T @ (split.T @ (target - mean)).double() / len(split)
            for split, target in zip(self.features[:2], targets, strict=False)
        )
        weights = train / (self.variances + _PENALTIES[:, None, None])  # [penalties, axes, targets]
        errors = (weights * (self.valid_covariance @ weights - 2 * valid)).sum(1)
        best = weights[errors.argmin(0), :, torch.arange(len(mean))]
        matrix = (self.axes @ best.T).float()
        return self.features[1] @ matrix, self.features[2] @ matrix

    def squared_errors(self, targets: Splits) -> Tensor:
        """[test rows, targets]."""
        return (targets[2] - targets[0].mean(0) - self.predict(targets)[1]).square()

    def negative_log_likelihoods(self, labels: Splits, classes: int) -> Tensor:
        """[test rows], from a regression on one-hot labels that is calibrated on the validation rows."""
        targets = tuple(one_hot(split, classes).float() for split in labels[:2])
        frequencies = (targets[0].sum(0) + 0.5) / (len(targets[0]) + 0.5 * classes)
        valid, test = (split / frequencies for split in self.predict(targets))
        scale, shift = calibrate(valid, labels[1], frequencies.log())
        return cross_entropy(test * scale + shift, labels[2], reduction="none")


def calibrate(scores: Tensor, labels: Tensor, log_prior: Tensor) -> tuple[Tensor, Tensor]:
    """Vector scaling: the scale and shift for each class that make the best logits of scores [N, classes]."""
    std = scores.std(0) + 1e-3
    scores, (N, classes) = scores / std, scores.shape
    true = scores[torch.arange(N), labels]
    squares, sums, counts = (torch.zeros(classes).index_add(0, labels, true**power) for power in (2, 1, 0))
    # Scaling by about the Hessian's diagonal lets L-BFGS converge as fast for a rare class as for a common one.
    preconditioner = (N / (1 + torch.stack([squares, counts]))).sqrt()

    def unpacked(point: np.ndarray) -> Tensor:
        return torch.tensor(point, dtype=torch.float32).view(2, classes) * preconditioner

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = unpacked(point)
        log_p = torch.addcmul(parameters[1] + log_prior, scores, parameters[0]).log_softmax(1)
        loss = _PRIOR * parameters.square().sum() / 2 - log_p[torch.arange(N), labels].sum()
        p = log_p.clamp_(min=-27).exp_()  # denormals are slow
        gradient = torch.stack([(p * scores).sum(0) - sums, p.sum(0) - counts]) + _PRIOR * parameters
        return float(loss) / N, (gradient * preconditioner / N).flatten().double().numpy()

    best = minimize(
        loss_and_gradient, np.zeros(2 * classes), jac=True, method="L-BFGS-B", options={"ftol": 1e-4}
    )
    scale, shift = unpacked(best.x)
    return scale / std, shift + log_prior
