"""What the models of forecast and regress share."""

from __future__ import annotations

from typing import Any

from elman.runtime.model_file import expect, setting
from elman.runtime.network import Array
from elman.tasks.model import Figures, Model
from elman.tasks.series.options import DEFAULT_VALID_FRACTION


class TableModel(Model):
    """A model of a table of series."""

    @classmethod
    def detail_rows(cls, figures: Figures) -> list[Any]:
        """Each target in its own units, where there are several; and the coverage of each quantile."""
        rows: list[tuple[str, ...]] = []
        baseline = figures["baseline"]
        if len(figures.get("targets", ())) > 1:  # the mean of folds has none
            rows.append(("target", "mae", "rmse", f"{baseline['name']} mae", f"{baseline['name']} rmse"))
            for name, scores in figures["targets"].items():
                both = (*scores.values(), *baseline["targets"][name].values())
                rows.append((name, *(f"{value:.5g}" for value in both)))
        if quantiles := figures.get("quantiles"):
            if rows:
                rows.append(())
            rows.append(("quantile", "share below"))
            rows += [(level, f"{share:.3f}") for level, share in quantiles.items()]
        return rows

    def _saved_ridge(self) -> Array | None:
        """The ridge baseline's weights, which a model has only if it is fresh from training or of format 1."""
        if "private.ridge" not in self.bundle.arrays:
            self._note_missing_baselines()
        return self.bundle.arrays.get("private.ridge")

    def _valid_fraction(self) -> float:
        """As in training, so that a baseline that is fitted again learns from the rows that the model did."""
        fraction = setting(self.bundle, "training.valid_fraction", float | None) or DEFAULT_VALID_FRACTION
        expect(self.bundle, 0 < fraction < 1, "its validation fraction is not between 0 and 1")
        return fraction
