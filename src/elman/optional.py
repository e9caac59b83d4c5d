"""Says what to install when a feature needs a package that `elman-runtime` leaves out.

Code imports such a package where it needs it, and catches nothing. The commands and the public functions do.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType

from elman.errors import MissingPackageError

# Each module, and the name that pip knows it by.
LEFT_OUT = {
    "jinja2": "jinja2",
    "matplotlib": "matplotlib",
    "openpyxl": "openpyxl",
    "pandas": "pandas",
    "rapidfuzz": "rapidfuzz",
    "sacrebleu": "sacrebleu",
    "scipy": "scipy",
    "sklearn": "scikit-learn",
    "soundfile": "soundfile",
    "threadpoolctl": "threadpoolctl",
    "tokenizers": "tokenizers",
    "torch": "torch",
}


@contextmanager
def naming_missing_packages() -> Iterator[None]:
    """A context manager, or a decorator."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if isinstance(error, MissingPackageError) or module not in LEFT_OUT:
            raise
        package = LEFT_OUT[module]
        missing = MissingPackageError(
            f"This needs {package}, which elman-runtime leaves out. Run: pip install {package}\n"
            "To train, or to have every feature, run: pip install elman"
        )
        missing.name = module
        raise missing from error


def wrap_methods(cls: type) -> None:
    """Puts `naming_missing_packages` around each public method that the class defines."""
    for name, method in vars(cls).items():
        if isinstance(method, FunctionType) and not name.startswith("_"):
            setattr(cls, name, naming_missing_packages()(method))
