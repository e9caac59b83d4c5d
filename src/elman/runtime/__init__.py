"""Runs a saved network without torch: as streams, or over whole sequences."""

from elman.runtime.runtime import Runtime
from elman.runtime.stream import Stream

__all__ = ["Runtime", "Stream"]
