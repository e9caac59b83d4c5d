"""The baselines for classes: logistic regression on a text's tf-idf, or on a series' summary statistics."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from elman.data.features import SeriesFeatures, TextFeatures, plain, words_of
from elman.runtime.model_file import Bundle, array, expect, setting
from elman.tasks.overlap import in_memory

_STATISTICS = 7  # of each channel of a series
_MAX_EXAMPLES = 50_000
_MAX_CHARACTERS = 10_000_000
_MAX_WEIGHTS = 2_000_000


@dataclass(frozen=True, eq=False)
class Logistic:
    name: str
    terms: list[str]  # of the tf-idf
    arrays: dict[str, np.ndarray]  # "weight", "bias", the "classes" that they score, and "idf" for terms

    @classmethod
    def fit(
        cls, inputs: Sequence[Any], classes: np.ndarray, extractor: TextFeatures | SeriesFeatures
    ) -> Logistic:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression
        from sklearn.preprocessing import StandardScaler

        is_text = isinstance(extractor, TextFeatures)
        name = f"{'tf-idf' if is_text else 'summary statistics'} + logistic regression"
        share = max(len(inputs) / _MAX_EXAMPLES, is_text * sum(map(len, inputs)) / _MAX_CHARACTERS)
        if share > 1:
            rows = np.random.default_rng(0).permutation(len(inputs))[: int(len(inputs) / share)]
            rows = np.union1d(rows, np.unique(classes, return_index=True)[1])
            inputs, classes = [inputs[row] for row in rows], classes[rows]
            name += f" (on {len(rows):,} examples)"
        if isinstance(extractor, TextFeatures):
            tfidf = _tfidf(extractor, max_features=_MAX_WEIGHTS // max(10, len(set(classes))))
            features = tfidf.fit_transform(inputs)
            terms, arrays = tfidf.get_feature_names_out().tolist(), {"idf": tfidf.idf_}
        else:
            scaler = StandardScaler()
            features, terms, arrays = scaler.fit_transform(_statistics(inputs, extractor)), [], {}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            # Rows of tf-idf have length 1, so they need larger weights than standardised columns do.
            fitted = LogisticRegression(C=10 if is_text else 1, max_iter=200).fit(features, classes)
        weight, bias = fitted.coef_, fitted.intercept_
        if not is_text:
            weight = weight / scaler.scale_
            bias = bias - weight @ scaler.mean_
        if len(weight) == 1:  # of two classes, only the second is scored
            weight, bias = np.vstack([0 * weight, weight]), np.append(0, bias)
        arrays |= {"weight": weight.astype(np.float32), "bias": bias, "classes": fitted.classes_}
        return cls(name, terms, arrays)

    @classmethod
    def of(cls, bundle: Bundle, extractor: TextFeatures | SeriesFeatures, classes: int) -> Logistic | None:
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

    def predict(self, inputs: Sequence[Any], extractor: TextFeatures | SeriesFeatures) -> np.ndarray:
        if isinstance(extractor, TextFeatures):
            tfidf = _tfidf(extractor, vocabulary=self.terms)
            tfidf.idf_ = self.arrays["idf"]
            features = tfidf.transform(inputs)
        else:
            features = _statistics(inputs, extractor)
        return self.arrays["classes"][(features @ self.arrays["weight"].T + self.arrays["bias"]).argmax(1)]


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


def _statistics(series: Sequence[np.ndarray], channels: SeriesFeatures) -> np.ndarray:
    """Each channel's mean, standard deviation, minimum, maximum, first and last value, and its mean change a row."""
    rows = []
    for x in map(channels.scaled, series):
        change = np.abs(np.diff(x, axis=0)).sum(0) / max(len(x) - 1, 1)
        rows.append(np.concatenate([x.mean(0), x.std(0), x.min(0), x.max(0), x[0], x[-1], change]))
    return np.array(rows, np.float64)
