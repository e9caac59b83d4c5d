"""The options that forecast and regress both take."""

from dataclasses import dataclass

from elman.training.job import DEFAULT_MINUTES
from elman.training.measured import resuming_format_1
from elman.training.options import FoldOptions, TableOptions

DEFAULT_VALID_FRACTION = 0.1


@dataclass(frozen=True, kw_only=True)
class SeriesOptions(TableOptions, FoldOptions):
    def affordable(self, count: int) -> int:
        """How many examples a baseline or a validation may use, where the default time budget allows `count`.

        It follows the option and not the clock, so that every process, and a resumed run, takes the same ones.
        """
        share = 1 if resuming_format_1() else (self.minutes or DEFAULT_MINUTES) / DEFAULT_MINUTES
        return round(count * min(max(share, 0.1), 1))

    def validation_source(self, series: int) -> str:
        """Where the validation rows come from, in words, for a table of so many series."""
        if self.valid is not None:
            return "from --valid"
        return "from the end of each series" if series > 1 else "from the end"
