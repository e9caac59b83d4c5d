"""Compiles an exported C file, and runs it."""

import ctypes
import os
import shutil
import subprocess

import numpy as np
import pytest

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wconversion", "-Wdouble-promotion", "-O2"]


def compile_in(folder, *arguments, compiler="cc", standard="c99"):
    if not shutil.which(compiler):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs the compiler {compiler}")
    command = [compiler, f"-std={standard}", *STRICT, *arguments, "-lm"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def pointer(array):
    return array.ctypes.data_as(ctypes.c_void_p)


class Compiled:
    def __init__(self, model, folder, *flags, compiler="cc"):
        model.export(folder / "net.c")
        compile_in(folder, *flags, "-shared", "-fPIC", "net.c", "-o", "net.so", compiler=compiler)
        self.library, self.width = ctypes.CDLL(str(folder / "net.so")), model.bundle.network.output_size
        self.state = np.full(10_000, np.nan, np.float32)  # so that a state which reset misses shows

    def process(self, xs):
        ys = np.zeros((*xs.shape[:2], self.width), np.float32)
        for row, outputs in zip(xs if xs.ndim == 3 else xs.astype(np.int32), ys, strict=True):
            self.library.net_reset(pointer(self.state))
            self.library.net_process(pointer(self.state), pointer(row), pointer(outputs), len(row))
        return ys

    def run(self, xs):
        ys = np.zeros((*xs.shape[:2], self.width), np.float32)
        for row, outputs in zip(xs, ys, strict=True):
            self.library.net_reset(pointer(self.state))
            for x, y in zip(row, outputs, strict=True):
                self.library.net_step(pointer(self.state), pointer(x) if x.ndim else int(x), pointer(y))
        return ys
