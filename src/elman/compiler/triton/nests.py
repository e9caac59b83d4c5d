"""The loop nests of a shaped step in Triton.

The whole batch is one chunk, in which step t of sequence b is row `t * batch + b`. A program takes one block of one
sequence through a range of steps. Values pass between its nests through memory, where they stay in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from elman.compiler.graph import Graph
from elman.compiler.plan import CHECKPOINT_STEPS, Access, Blocks, Nest, Nests, Plan, Slot, Store
from elman.compiler.triton.builder import EXPRESSIONS, Kernel, Source, power_of_two
from elman.compiler.triton.schedule import SUMS, VECTORS

# The steps to run, and the checkpoints that each sequence has room for.
NUMBERS = ("begin", "end", "segments")
# Buffers, beside one for each space and those for the weights.
LENGTHS, CHECKPOINTS = ("lengths", "checkpoints")
_TILE = 4096
_REDUCE = {"sum": ("add", "0.0"), "max": ("maximum", "float('-inf')")}


def nests_kernel(plan: Plan, phase: Blocks, vectors: Mapping[str, int], floats: int) -> Kernel:
    """`kernel(*buffers, *NUMBERS)`, on a grid of sequences, blocks and spans of time.

    Only nests without a recurrence may have several spans. The weights lie at the offsets in `vectors`, as do their
    gradients in each program's row of the sums, which is `floats` long.
    """
    writer = _Writer(plan, vectors, floats)
    writer.write(phase)
    largest = max(math.prod(nest.shape) for nest in phase.step.nests)
    return replace(writer.code.finish(NUMBERS, warps=4 if largest > 512 else 1), strips=phase.count)


class _Writer:
    def __init__(self, plan: Plan, vectors: Mapping[str, int], floats: int) -> None:
        self.plan, self.vectors, self.floats, self.code = plan, vectors, floats, Source()

    def write(self, phase: Blocks) -> None:
        code, backward = self.code, self.plan.backward
        code.line("sequence, block, span = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.program_id(2)")
        code.line("batch, spans = tl.num_programs(0), tl.num_programs(2)")
        code.line(f"program = (sequence * {phase.count:d} + block) * spans + span")
        code.line(f"stop = tl.minimum(end, tl.load({code.buffer(LENGTHS)} + sequence).to(tl.int32))")
        code.line(f"earliest, latest = begin // {CHECKPOINT_STEPS}, tl.cdiv(stop, {CHECKPOINT_STEPS})")
        with code.block("for turn in range(earliest + span, latest, spans):"):
            code.line(f"segment = {'earliest + latest - 1 - turn' if backward else 'turn'}")
            code.line(f"low = tl.maximum(segment * {CHECKPOINT_STEPS}, begin)")
            code.line(f"high = tl.minimum((segment + 1) * {CHECKPOINT_STEPS}, stop)")
            for slot, offset, floats in phase.checkpoints:
                kept = f"{code.buffer(CHECKPOINTS)} + (sequence * segments + segment) * {self.plan.checkpoint_floats:d}"
                state = Access(slot, 0, (1,), 0 if backward else floats)
                ends = [f"{kept} + {offset:d} + block * {floats:d}", self._address(state, "low")]
                source, target = ends if backward else reversed(ends)
                copy = Nest((floats,), {0: state}, (Store(0, state),))
                _write_nest(code, self.plan.graph, copy, [source], [target])
            if phase.replay.nests:
                with code.block("for earlier in range(low, high - 1):"):
                    self._nests(phase.replay, "earlier")
            with code.block("for count in range(low, high):"):
                self._nests(phase.step, code.let("low + high - 1 - count" if backward else "count"))

    def _nests(self, stage: Nests, step: str) -> None:
        for nest in stage.nests:
            sources = [self._address(access, step) for access in nest.loads.values()]
            targets = [self._address(store.target, step, writing=True) for store in nest.stores]
            _write_nest(self.code, self.plan.graph, nest, sources, targets)

    def _address(self, access: Access, step: str, writing: bool = False) -> str:
        code, memory = self.code, access.memory
        if isinstance(memory, Slot):
            replayed = f"(program * {CHECKPOINT_STEPS} + {step} - low)"
            timed = f"({step} * batch + sequence)"
            rows = {"step": "sequence", "local": "program", "replay": replayed, "next": f"({replayed} + 1)"}
            space = "replay" if memory.space == "next" else memory.space
            row = rows.get(memory.space, timed)
            start = f"{code.buffer(f'{space}_space')} + {row} * {self.plan.row_floats[space]:d}"
            offset = memory.offset
        else:
            start = f"{code.buffer(SUMS)} + program * {self.floats:d}" if writing else code.buffer(VECTORS)
            offset = self.vectors[memory]
        return f"{start} + {offset + access.offset:d} + block * {access.block_stride:d}"


def _write_nest(
    code: Source, graph: Graph, nest: Nest, sources: Sequence[str], targets: Sequence[str]
) -> None:
    """A nest as one tile, with a loop along any axis that does not fit in it."""
    rank, room = len(nest.shape), _TILE
    indices, masks, starts = [""] * rank, [""] * rank, {}
    with ExitStack() as loops:
        for axis, n in reversed(list(enumerate(nest.shape))):
            tile = min(power_of_two(n), room)
            room //= tile
            place = ", ".join(":" if own == axis else "None" for own in range(rank))
            indices[axis] = code.once(f"tl.arange(0, {tile})" + (f"[{place}]" if rank > 1 else ""))
            if tile < n:
                starts[axis] = code.name()
                loops.enter_context(code.block(f"for {starts[axis]} in range(0, {n:d}, {tile}):"))
                indices[axis] = code.let(f"{starts[axis]} + {indices[axis]}")
            masks[axis] = f"({indices[axis]} < {n:d})"

        def at(start: str, access: Access) -> str:
            """The pointers and their mask."""
            used = [axis for axis, stride in enumerate(access.strides) if stride]
            offsets = "".join(f" + {indices[axis]} * {access.strides[axis]:d}" for axis in used)
            return f"{start}{offsets}, mask={' & '.join(masks[axis] for axis in used) or None}"

        loads = zip(nest.loads.items(), sources, strict=True)
        values = {node: code.let(f"tl.load({at(start, access)})") for (node, access), start in loads}
        for node in sorted(graph.sources((store.node for store in nest.stores), values) - values.keys()):
            op, args = graph.nodes[node].op, [values[arg] for arg in graph.nodes[node].args]
            if op == "const":
                values[node] = code.constant(graph.nodes[node].value)
            else:
                values[node] = args[0] if op == "copy" else code.let(EXPRESSIONS[op].format(*args))

        stores = []
        for (node, target, reduction), start in zip(nest.stores, targets, strict=True):
            value, where = values[node], at(start, target)
            if reduction:
                combine, identity = _REDUCE[reduction]
                value = code.let(f"tl.where({' & '.join(masks)}, {value}, {identity})")
                reduced = [axis for axis, stride in enumerate(target.strides) if not stride]
                for axis in reversed(reduced):
                    value = code.let(f"tl.{reduction}({value}, {axis}, keep_dims={len(reduced) < rank})")
                if earlier := " + ".join(starts[axis] for axis in reduced if axis in starts):
                    so_far = EXPRESSIONS[combine].format(f"tl.load({where})", value)
                    value = code.let(f"tl.where({earlier} == 0, {value}, {so_far})")
            elif isinstance(target.memory, str):
                value = code.let(f"tl.load({where}) + {value}")
            stores.append(f"tl.store({where}, value={value})")
        # The threads that write an element need not be those that read it, before or after.
        for line in ("tl.debug_barrier()", *stores, "tl.debug_barrier()"):
            code.line(line)
