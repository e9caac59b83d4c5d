"""Moves a segment of steps between a pass's buffers and time-major ones, in one launch for them all."""

from __future__ import annotations

from collections.abc import Sequence

from elman.kernels.triton.code import Code, Kernel, power_of_two
from elman.kernels.triton.schedule import Schedule

_STRIP = 512


def outer(buffer: str) -> str:
    """The name of the buffer that has all the steps."""
    return f"outer_{buffer}"


def copy_kernel(schedule: Schedule, buffers: Sequence[str], inward: bool) -> Kernel:
    """`kernel(*buffers, first, sequence_stride, step_stride)`, on a grid of sequences, strips and steps."""
    widest = max(schedule.widths[name] for name in buffers)
    code = Code(schedule, min(power_of_two(widest), _STRIP), tiled=False)
    code.line("sequence, step = tl.program_id(0).to(tl.int64), tl.program_id(2).to(tl.int64)")
    near = code.let("step * tl.num_programs(0) + sequence")
    far = code.let("first + sequence * sequence_stride + step * step_stride")
    stores = []
    for name in buffers:
        width = schedule.widths[name]
        ends = [
            f"{code.buffer(buffer)} + {row} * {width:d} + {code.columns(width)}"
            for buffer, row in ((outer(name), far), (name, near))
        ]
        source, target = ends if inward else reversed(ends)
        value = code.let(f"tl.load({source}, {code.inside(width)})")
        stores.append(f"tl.store({target}, {value}, {code.inside(width)})")
    for store in stores:
        code.line(store)
    return code.finish(("first", "sequence_stride", "step_stride"), 4)
