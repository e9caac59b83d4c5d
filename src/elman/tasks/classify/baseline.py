"""The baseline: a linear model on a text's tf-idf, or on the summary statistics of a series or of a clip's spectra."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from elman.data.features import Features, SeriesFeatures, SoundFeatures, TextFeatures, plain, words_of
from elman.runtime.model_file import Bundle, array, expect, setting
from elman.tasks.overlap import in_memory

_STATISTICS = 7  # of each channel of a series
_MAX_EXAMPLES = 50_000
_MAX_CHARACTERS = 10_000_000
_MAX_WEIGHTS = 2_000_000
_MANY_WEIGHTS = 100_000  # past this, L-BFGS spends its time on its own history
_PASSES = 15  # of SAG, which then scores as the converged fit does


@dataclass(frozen=True, eq=False)
class Linear:
    name: str
    terms: list[str]  # of the tf-idf
    arrays: dict[
        str, np.ndarray
    ]  # "weight", "bias", "idf" for terms, and the "classes" that a softmax scores

    @classmethod
    def fit(cls, inputs: Sequence[Any], wanted: np.ndarray, extractor: Features, balanced: bool) -> Linear:
        """`wanted` is as `Examples.wanted` gives it."""
        from sklearn.preprocessing import StandardScaler

        is_text, is_number = isinstance(extractor, TextFeatures), wanted.dtype.kind == "f"
        name = f"{'tf-idf' if is_text else 'summary statistics'} + {'ridge' if is_number else 'logistic'} regression"
        share = max(len(inputs) / _MAX_EXAMPLES, is_text * sum(map(len, inputs)) / _MAX_CHARACTERS)
        if share > 1:
            rows = np.random.default_rng(0).permutation(len(inputs))[: int(len(inputs) / share)]
            if wanted.ndim == 1:
                rows = np.union1d(rows, np.unique(wanted, return_index=True)[1])
            inputs, wanted = [inputs[row] for row in rows], wanted[rows]
            name += f" (on {len(rows):,} examples)"
        if isinstance(extractor, TextFeatures):
            outputs = len(set(wanted)) if wanted.ndim == 1 else wanted.shape[1]
            tfidf = _tfidf(extractor, max_features=_MAX_WEIGHTS // max(10, outputs))
            features = tfidf.fit_transform(inputs)
            terms, arrays = tfidf.get_feature_names_out().tolist(), {"idf": tfidf.idf_}
        else:
            scaler = StandardScaler()
            features, terms, arrays = scaler.fit_transform(_statistics(inputs, extractor)), [], {}
        weight, bias = _solve(features, wanted, is_text, balanced)
        if not is_text:
            weight = weight / scaler.scale_
            bias = bias - weight @ scaler.mean_
        arrays |= {"classes": np.unique(wanted)} if wanted.ndim == 1 else {}
        return cls(name, terms, arrays | {"weight": weight.astype(np.float32), "bias": bias})

    @classmethod
    def of(cls, bundle: Bundle, extractor: Features, classes: int) -> Linear | None:
        """The one that training fitted, or that a file of format 1 holds."""
        if not in_memory(bundle, "baseline", dict):
            return in_memory(bundle, "baseline", cls)
        terms = setting(bundle, "private.baseline.terms", list[str], any_text=True)
        scored = array(bundle, "private.baseline.classes", None, whole=True)
        width = len(terms) if isinstance(extractor, TextFeatures) else _STATISTICS * len(extractor.mean)
        shapes = {"weight": (len(scored), width), "bias": (len(scored),)}
        shapes |= {"idf": (width,)} if isinstance(extractor, TextFeatures) else {}
        arrays = {name: array(bundle, f"private.baseline.{name}", *shape) for name, shape in shapes.items()}
        expect(
            bundle,
            0 <= scored.min() <= scored.max() < classes
            and len(set(terms)) == len(terms)
            and (np.abs(arrays.get("idf", 0)) < 1000).all(),  # the logarithm of a count
            "its baseline does not fit its classes and terms",
        )
        name = setting(bundle, "private.baseline.name", str)
        return cls(name, terms, arrays | {"classes": scored.astype(np.int64)})

    def predict(self, inputs: Sequence[Any], extractor: Features) -> np.ndarray:
        """Each input's class, or else its number or its labels' logits."""
        if isinstance(extractor, TextFeatures):
            tfidf = _tfidf(extractor, vocabulary=self.terms)
            tfidf.idf_ = self.arrays["idf"]
            features = tfidf.transform(inputs)
        else:
            features = _statistics(inputs, extractor)
        scores = features @ self.arrays["weight"].T + self.arrays["bias"]
        return self.arrays["classes"][scores.argmax(1)] if "classes" in self.arrays else scores


def _solve(features: Any, wanted: np.ndarray, is_text: bool, balanced: bool) -> tuple[np.ndarray, np.ndarray]:
    """The weights [outputs, features] and the biases."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge

    def logistic(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if (count := len(np.unique(labels))) == 1:
            return np.zeros((1, features.shape[1])), np.array([1.0 if labels[0] else -1.0])
        # Rows of tf-idf have length 1, so they need larger weights than standardised columns do.
        model = LogisticRegression(
            C=10 if is_text else 1, max_iter=200, class_weight="balanced" if balanced else None
        )
        if (
            is_text and not balanced and count * features.shape[1] > _MANY_WEIGHTS
        ):  # SAG is unsteady with weights
            model.set_params(solver="sag", max_iter=_PASSES, random_state=0)
        return model.fit(features, labels).coef_, model.intercept_

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        if wanted.dtype.kind == "f":
            ridge = Ridge().fit(features, wanted[:, 0])
            return ridge.coef_[None], np.atleast_1d(ridge.intercept_)
        if wanted.ndim == 2:
            weights, biases = zip(*map(logistic, wanted.T), strict=True)
            return np.vstack(weights), np.hstack(biases)
        weight, bias = logistic(wanted)
    # Of two classes, only the second is scored.
    return (
        (np.vstack([0 * weight, weight]), np.append(0, bias))
        if len(np.unique(wanted)) == 2
        else (weight, bias)
    )


def _tfidf(extractor: TextFeatures, **options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    analyzer = partial(_terms, tokens=extractor.tokens)
    return TfidfVectorizer(analyzer=analyzer, sublinear_tf=True, dtype=np.float32, **options)


def _terms(text: str, tokens: str) -> list[str]:
    """Words and pairs of words, or runs of 1 to 4 characters."""
    if tokens == "word":
        words = words_of(text) or [" "]
        return [*words, *map(" ".join, pairwise(words))]
    text = f" {plain(text).lower()} "
    return [text[at : at + size] for size in (1, 2, 3, 4) for at in range(len(text) - size + 1)]


def _statistics(series: Sequence[np.ndarray], channels: SeriesFeatures | SoundFeatures) -> np.ndarray:
    """Each channel's mean, standard deviation, minimum, maximum, first and last value, and its mean change a row."""
    rows = []
    for x in map(channels.scaled, series):
        change = np.abs(np.diff(x, axis=0)).sum(0) / max(len(x) - 1, 1)
        rows.append(np.concatenate([x.mean(0), x.std(0), x.min(0), x.max(0), x[0], x[-1], change]))
    return np.array(rows, np.float64)
