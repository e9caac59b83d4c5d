"""The generated source. tests/nn/gpu checks what it computes."""

import os
import pickle
import subprocess
import sys

import pytest
from linear_cells import LINEAR

import elman
from elman.cells import BUILT_IN
from elman.compiler.planner import plan_training
from elman.compiler.rewrite import with_resets
from elman.compiler.triton.maps import BULK_TILE, map_kernel
from elman.compiler.triton.persistent import whole_kernel
from elman.compiler.triton.scan import scan_kernels
from elman.compiler.triton.schedule import Schedule
from elman.compiler.triton.steps import TILE, Steps, copy_kernel
from elman.nn.gpu.passes import passes
from elman.nn.step import Step
from elman.ops import clip, linear, named, vector

# In a process of its own, because this one may have Triton's interpreter switched on.
COMPILE = """
import pickle, sys, triton
from triton.backends.compiler import GPUTarget
from elman.nn.gpu.launch import function

for kernel in pickle.load(sys.stdin.buffer):
    pointers = {name: "*bf16" if name.startswith("low_") else "*fp32" for name in kernel.buffers}
    pointers |= {name: "*i32" for name in pointers if name == "lengths"}
    aligned = {(at,): [["tt.divisibility", 16]] for at in range(len(pointers))}
    signature = pointers | dict.fromkeys(kernel.numbers, "i32")
    source = triton.compiler.ASTSource(function(kernel.source), signature, attrs=aligned)
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": kernel.warps})
    print(".target sm_90" in compiled.asm["ptx"] and compiled.asm["cubin"].startswith(b"\\x7fELF"))
"""


def kernels_of(cell, hidden):
    """Each kind of kernel, forward and backward."""
    for plan in plan_training(with_resets(cell.sized(4, hidden)), 1, ["x"], True):
        schedule = Schedule(plan)
        yield from scan_kernels(schedule) or [whole_kernel(schedule)]
        for maps in schedule.before + schedule.after:
            if isinstance(maps, tuple):
                yield map_kernel(schedule, [maps], BULK_TILE)
        if schedule.matmuls:
            yield copy_kernel(schedule, schedule.timed, inward=plan.backward)
            ways = [("bfloat16", None)] + [("tf32", TILE)] * (not schedule.reduces(schedule.maps))
            for precision, tile in ways:
                yield [work for step, work in Steps(schedule, precision, tile).launches(2) if step == 0][-1]


@pytest.mark.slow
def test_every_kind_of_kernel_compiles_for_an_h100(tmp_path):
    pytest.importorskip("triton", reason="needs Triton, which has wheels for Linux only")
    cells = [(BUILT_IN["gru"], 32), (LINEAR["normalised"], 19), (LINEAR["minlstm"], 5)]
    kernels = [kernel for cell, hidden in cells for kernel in kernels_of(cell, hidden)]
    graph = BUILT_IN["gla"].sized(4, 8)
    step = Step.of(Step.describe(graph, {name: (at, 0) for at, name in enumerate(graph.shapes)})).compiled
    kernels += [kernel for one in passes(step, (True, True)) for kernel in one.kernels.values()]
    done = subprocess.run(
        [sys.executable, "-c", COMPILE],
        input=pickle.dumps(kernels),
        capture_output=True,
        env=os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)},
    )
    assert done.stdout.split() == [b"True"] * len(kernels), done.stderr.decode()


def test_no_name_from_the_cell_reaches_the_source():
    @elman.cell
    def secret(x, secret_state):
        gate = named("secret_gate", linear("secret_matrix", x) * vector("secret_vector"))
        return clip(gate, float("-inf"), 1e300) * secret_state

    sources = [kernel.source for kernel in kernels_of(secret, 3)]
    assert any("float('-inf')" in source and "float('inf')" in source for source in sources)
    assert not any("secret" in source for source in sources)
