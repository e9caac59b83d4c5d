"""Scores of classes, of sets of labels and of numbers. Without a baseline's guesses, a constant stands in for it."""

from __future__ import annotations

from typing import Any

import numpy as np

Figures = dict[str, Any]
THRESHOLD = 0.5  # the probability from which an example has a label


def class_scores(
    wanted: np.ndarray, outputs: np.ndarray, guessed: np.ndarray | None, classes: list[str]
) -> Figures:
    """Row i, column j of "confusion" counts the examples of class i that were taken for class j."""

    def figures(given: np.ndarray) -> Figures:
        counts = (
            np.bincount(one, minlength=len(classes)) for one in (wanted[wanted == given], wanted, given)
        )
        return {"accuracy": float(np.mean(wanted == given)), "macro_f1": _f1(*counts)}

    predicted, confusion = outputs.argmax(1), np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (wanted, predicted), 1)
    guessed = np.full(len(wanted), np.bincount(wanted).argmax()) if guessed is None else guessed
    baseline = {"name": "majority class", **figures(guessed)}
    return figures(predicted) | {"classes": classes, "confusion": confusion.tolist(), "baseline": baseline}


def label_scores(
    wanted: np.ndarray, outputs: np.ndarray, guessed: np.ndarray | None, classes: list[str]
) -> Figures:
    """An example is accurate if all its labels are found, and no other."""

    def figures(found: np.ndarray) -> Figures:
        given = np.zeros_like(wanted)
        given[:, : found.shape[1]] = found  # labels unseen in training come last
        counts = [one.sum(0) for one in (wanted & given, wanted, given)]
        return {
            "accuracy": float((wanted == given).all(1).mean()),
            "micro_f1": _f1(*(one.sum(keepdims=True) for one in counts)),
            "macro_f1": _f1(*counts),
        }

    baseline = figures(wanted.mean(0, keepdims=True) > 0.5 if guessed is None else guessed > 0)
    return figures(outputs >= THRESHOLD) | {
        "classes": classes,
        "baseline": {"name": "majority labels", **baseline},
    }


def number_scores(
    wanted: np.ndarray, outputs: np.ndarray, guessed: np.ndarray | None, scale: float
) -> Figures:
    def figures(given: np.ndarray) -> Figures:
        errors = given - wanted
        mae, rmse = float(np.abs(errors).mean()), float(np.sqrt(np.square(errors).mean()))
        return {"mae": mae, "rmse": rmse, "scaled_mae": mae / scale, "scaled_mse": (rmse / scale) ** 2}

    return figures(outputs) | {
        "baseline": {"name": "mean", **figures(wanted.mean(0) if guessed is None else guessed)}
    }


def _f1(right: np.ndarray, wanted: np.ndarray, given: np.ndarray) -> float:
    """The mean over the classes that occur or are predicted, from each one's counts."""
    present = wanted + given > 0
    return float(np.mean(2 * right[present] / (wanted + given)[present])) if present.any() else 1.0
