"""The errors that a user's mistake raises. The command line prints them without a traceback."""


class ElmanError(ValueError):
    """Something the user can fix. The message says what was expected, what arrived and what to do."""


class UntraceableError(Exception):
    """Why a function cannot be turned into a graph, and where. It never reaches the user as it is."""

    def __init__(self, cause: str, place: str = "") -> None:
        super().__init__(f"{cause} ({place})" if place else cause)
        self.cause, self.place = cause, place


class CellError(ElmanError):
    """A cell that cannot be traced, or a graph that is not well formed."""


class ShapeError(ElmanError, RuntimeError):
    """A tensor that does not fit its layer. It is a RuntimeError too, as torch.nn's are."""


class BackendError(ElmanError, RuntimeError):
    """The back end that was asked for cannot run this call."""


class DivergedError(ElmanError):
    """A network's numbers have blown up, so that there is nothing to keep or to give."""


class OptionError(ElmanError, TypeError):
    """A method was given an option that the model's task does not have."""


class MissingPackageError(ElmanError, ModuleNotFoundError):
    """A feature needs a package that is not installed."""
