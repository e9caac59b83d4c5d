"""Runs a pass on a thread pool, or on the calling thread where that has proved faster.

Threads lose when they sleep between barriers (OMP_WAIT_POLICY=passive, and Apple silicon), or when another process
holds one of their cores. Neither shows beforehand, so calls are timed. The results are the same to the bit either
way, because one thread then does each thread's part in turn.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

_MARGIN = 1.05  # by which one thread must win
_MEMORY = 4  # calls in the running mean; stalls are rare and long, so a median would miss them
_TRIAL_SECONDS = 0.004  # about one time slice of the scheduler
_LONG_CALL = 0.05  # seconds; one such call says enough, and a stalled one is too dear to repeat
_PATIENCE = 10, 640  # least and most running time between trials, as multiples of what the last trial lost


class Pool(NamedTuple):
    """An OpenMP runtime."""

    parallel: Callable[[int, int | bytes, int], None]  # calls a function with one pointer on so many threads
    # Of the functions that give a thread's number and their count, and of the barrier.
    addresses: tuple[int, int, int]


class Governor:
    """Chooses between the pool and one thread for calls of about one size, by trying the other now and then."""

    def __init__(self) -> None:
        self.parallel = True
        self._calls = 0
        self._mean = 0.0  # seconds for a unit of work, in the chosen way
        self._other = math.inf  # and in the other way, when it was last tried
        self._trial: list[float] | None = None
        self._wait, self._patience = 0.0, _PATIENCE[0]

    def run(self, work: int, call: Callable[[bool], None]) -> None:
        """`call(parallel)` does the work, which is in any unit that is proportional to its time."""
        began = perf_counter()
        call(self.parallel == (self._trial is None))
        seconds = perf_counter() - began
        if self._trial is None:
            self._note(seconds, work)
            return
        self._trial.append(seconds / work)
        other, calls = sum(self._trial) / len(self._trial), len(self._trial)
        # One thread's time is steady. The pool has to show that it does not stall.
        enough = self.parallel or calls >= _MEMORY or not self._beaten_by(other)
        if calls > 2 * _MEMORY or (enough and other * calls * work >= _TRIAL_SECONDS):
            self._decide(other, abs(other - self._mean) * calls * work)

    def _note(self, seconds: float, work: int) -> None:
        self._calls += 1
        # The first call touches fresh pages, so the second replaces it.
        self._mean += (seconds / work - self._mean) / max(1, min(self._calls - 1, _MEMORY))
        self._wait -= seconds
        known = self._calls > 2 or seconds > _LONG_CALL
        if known and (self._wait <= 0 or self._beaten_by(self._other)):
            self._trial = []

    def _beaten_by(self, other: float) -> bool:
        return other * _MARGIN < self._mean if self.parallel else other < self._mean

    def _decide(self, other: float, difference: float) -> None:
        if self._beaten_by(other):
            self.parallel, self._mean, other = not self.parallel, other, self._mean
            self._patience = _PATIENCE[0]
        else:
            # A busy neighbour may leave at any time, and nothing tells one thread so.
            self._patience = min(4 * self._patience, _PATIENCE[1] if self.parallel else 4 * _PATIENCE[0])
        self._trial, self._other = None, other
        self._wait = self._patience * max(difference, _TRIAL_SECONDS)
