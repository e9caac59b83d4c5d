"""Runs elman as a process of its own, for the benchmarks that measure that process."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Used:
    seconds: float
    cpu_seconds: float
    mebibytes: float  # at the peak, which starts from the size of this process: so keep this one small


def measure(*arguments):
    """What the command prints, and what it used."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "elman", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"elman {arguments[0]} failed")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return printed, Used(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak)


def run_elman(*arguments):
    """The command's figures, and what it used."""
    printed, used = measure(*arguments, "--json")
    return json.loads(printed), used
