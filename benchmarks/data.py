"""Where the public data lies. docs/benchmarks.md says where to get it."""

import os
import sys
from pathlib import Path


def public(name):
    path = Path(os.environ.get("ELMAN_DATA", Path(__file__).parents[2] / "shared" / "data"), name)
    if not path.exists():
        sys.exit(f"{path} is missing: set ELMAN_DATA (see docs/benchmarks.md)")
    return path


def lines(path):
    return path.read_text("utf-8").removesuffix("\n").split("\n")
