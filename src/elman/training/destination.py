"""Where a run's model goes, so that no work is lost and nothing good is overwritten."""

from __future__ import annotations

import os
import tempfile
from itertools import count
from pathlib import Path
from typing import Any

from elman.errors import ElmanError


def check_destination(output: Path, *inputs: Any) -> None:
    """Raises now what saving would raise after training. `inputs` are the run's data, in any form."""
    if output.exists():
        if not output.is_file():
            raise ElmanError(f"Cannot write {output}: it is a folder or a device. Give a file's name.")
        for given in inputs:
            for source in given if isinstance(given, list | tuple) else [given]:
                if (
                    isinstance(source, str | os.PathLike)
                    and os.path.exists(source)
                    and output.samefile(source)
                ):
                    raise ElmanError(f"The model would overwrite the data in {output}. Give -o another name.")
    try:
        tempfile.TemporaryFile(dir=output.resolve().parent).close()
    except OSError as error:
        raise ElmanError(f"Cannot write {output}: {error.strerror}. Give -o another place.") from error


def spare_name(output: Path) -> Path:
    """Where a run that diverged saves: at `output` only if that replaces nothing."""
    others = (output.with_stem(f"{output.stem}.diverged{n if n > 1 else ''}") for n in count(1))
    return next(path for path in others if not path.exists()) if output.exists() else output
