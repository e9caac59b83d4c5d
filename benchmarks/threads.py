"""A layer's time on two threads over its time on one, where threads are at a disadvantage.

python benchmarks/threads.py
"""

import os
import statistics
import subprocess
import sys
import time

SHAPES = ((8, 50, 16, 64), (2, 200, 64, 256), (32, 64, 32, 96), (16, 35, 512, 512))
SECONDS = 0.25  # of each turn


def measure():
    import torch

    import elman
    from elman.analysis.bench import training_pass

    for B, T, D, H in SHAPES:
        work, turns = training_pass(elman.nn.LSTM(D, H), torch.randn(T, B, D)), {1: [], 2: []}
        for threads in (1, 2) * 5:
            torch.set_num_threads(threads)
            began, calls = time.perf_counter(), 0
            while time.perf_counter() - began < SECONDS:
                work()
                calls += 1
            turns[threads].append((time.perf_counter() - began) / calls)
        print(f"{statistics.median(turns[2]) / statistics.median(turns[1]):6.2f}", end="", flush=True)
    print()


def main():
    print("Shapes:", *SHAPES)
    for passive, busy in ((False, False), (True, False), (False, True), (True, True)):
        print(
            f"{'passive' if passive else 'default':8}{'beside a busy process' if busy else '':22}",
            end="",
            flush=True,
        )
        other = subprocess.Popen([sys.executable, "-c", "while True: pass" if busy else ""])
        try:
            policy = {"OMP_WAIT_POLICY": "passive"} if passive else {}
            subprocess.run([sys.executable, __file__, "measure"], env=os.environ | policy, check=True)
        finally:
            other.kill()


if __name__ == "__main__":
    measure() if sys.argv[1:] else main()
