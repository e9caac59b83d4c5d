"""The options that forecast and regress both take."""

from dataclasses import dataclass

from elman.training.folds import FoldOptions
from elman.training.table_options import TableOptions


@dataclass(frozen=True, kw_only=True)
class SeriesOptions(TableOptions, FoldOptions):
    pass
