"""Finds the line of the user's own code that a message should name."""

from __future__ import annotations

import linecache
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch

_LIBRARIES = (Path(torch.__file__).parent, Path(np.__file__).parent, Path(__file__).parents[2])
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def call_traced(function: Callable[..., Any], *args: Any) -> Any:
    """Calls the function. The frames above this one are its caller's, and none of the trace's business."""
    return function(*args)


def frames_of_trace(frame: FrameType | None = None) -> Iterator[FrameType]:
    """From this frame, or the present one, outwards to the function being traced."""
    frame = frame or sys._getframe(1)
    while frame is not None and frame.f_code is not call_traced.__code__:
        yield frame
        frame = frame.f_back


def users_line(frame: FrameType | None = None) -> str:
    places = ((one.f_code.co_filename, one.f_lineno) for one in frames_of_trace(frame))
    return next((shown_line(*place) for place in places if is_users(place[0])), "")


def failing_line(error: BaseException) -> str:
    """The innermost line of the user's in an error's traceback, in brackets."""
    frames = (one for one in traceback.extract_tb(error.__traceback__)[::-1] if is_users(one.filename))
    return next((f"({shown_line(one.filename, one.lineno or 0)})" for one in frames), "")


def shown_line(file: str, number: int) -> str:
    line = linecache.getline(file, number).strip()
    return f"{file}, line {number}" + (f": {line}" if line else "")


@lru_cache(maxsize=1024)
def is_users(file: str) -> bool:
    """Whether a source file is neither torch's, NumPy's, elman's nor Python's own."""
    path = Path(file)
    standard = path.is_relative_to(_STANDARD_LIBRARY) and "site-packages" not in path.parts
    return not (standard or file.startswith("<frozen") or any(map(path.is_relative_to, _LIBRARIES)))
