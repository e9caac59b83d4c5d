"""Seconds for a cell's first training step in a new process: with an empty kernel cache, then with that cache."""

import os
import statistics
import subprocess
import sys
import tempfile

from elman.cells import BUILT_IN

PROGRAM = """
import sys, time, torch, elman
layer = elman.nn.Recurrent(elman.cells.BUILT_IN[sys.argv[1]], 65, 250)
x = torch.randn(2, 3, 65, requires_grad=True)
start = time.perf_counter()
with elman.backend("compiled"):
    layer(x)[0].sum().backward()
print(time.perf_counter() - start)
"""


def twice(name):
    with tempfile.TemporaryDirectory() as folder:
        command, environment = [sys.executable, "-c", PROGRAM, name], os.environ | {"ELMAN_CACHE": folder}
        return [float(subprocess.check_output(command, env=environment)) for _ in range(2)]


if __name__ == "__main__":
    for name in sys.argv[1:] or BUILT_IN:
        cold, warm = map(statistics.median, zip(*(twice(name) for _ in range(3)), strict=True))
        print(f"{name:10} first {cold:.2f} s   cached {warm:.3f} s", flush=True)
