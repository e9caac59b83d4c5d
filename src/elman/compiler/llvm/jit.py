"""Turns LLVM modules into machine code, and loads it into this process."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from llvmlite import binding as llvm
from llvmlite import ir

from elman.errors import BackendError

_lock = threading.Lock()  # llvmlite's calls share one LLVM context
if hasattr(os, "register_at_fork"):  # a child would inherit the lock held, and LLVM halfway through a change
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
_ARM = ("aarch64", "arm64")
_MOST_OPTIMISED = 20_000  # instructions; the optimiser's time grows with their square


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    lanes: int  # floats in a vector

    @property
    def registers(self) -> int:
        """Vector registers."""
        return 32 if self.lanes == 16 or self._is_arm else 16

    @property
    def bfloat16_dot(self) -> str | None:
        """The intrinsic that adds the dot products of bfloat16 pairs to float32 sums, if there is one."""
        features = self.features.split(",")
        if self.lanes == 16 and "+avx512bf16" in features:
            return "llvm.x86.avx512bf16.dpbf16ps.512"
        return "llvm.aarch64.neon.bfdot.v4f32.v8bf16" if self._is_arm and "+bf16" in features else None

    @property
    def int8_dot(self) -> str | None:
        """The intrinsic that adds the dot products of four bytes to 32-bit sums, if there is one."""
        features = self.features.split(",")
        if "+avx512vnni" in features or ("+avxvnni" in features and self.lanes < 16):
            return f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}"
        return "llvm.aarch64.neon.sdot.v4i32.v16i8" if self._is_arm and "+dotprod" in features else None

    @property
    def int16_dot(self) -> str | None:
        """The intrinsic that gives the dot products of 16-bit pairs, if there is one."""
        needs, name = {4: ("sse2", "sse2.pmadd.wd"), 8: ("avx2", "avx2.pmadd.wd")}.get(
            self.lanes, ("avx512bw", "avx512.pmaddw.d.512")
        )
        return f"llvm.x86.{name}" if f"+{needs}" in self.features.split(",") else None

    @property
    def _is_arm(self) -> bool:
        return self.triple.startswith(_ARM)


@cache
def host() -> Target:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if triple.startswith(_ARM):
        features.update(_arm_dot_products())
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    return Target(triple, llvm.get_host_cpu_name(), features.flatten(), lanes)


def _arm_dot_products() -> dict[str, bool]:
    """LLVM does not report these features."""
    if sys.platform != "linux":
        return {"dotprod": True} if sys.platform == "darwin" else {}  # all of Apple's processors have it
    capabilities = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    # HWCAP_ASIMDDP in AT_HWCAP, and HWCAP2_BF16 in AT_HWCAP2.
    return {"dotprod": bool(capabilities(16) >> 20 & 1), "bf16": bool(capabilities(26) >> 14 & 1)}


def compile_module(emit: Callable[[ir.Module], None], target: Target, assembly: bool = False) -> bytes:
    """The object file, or the assembly text, of the module that `emit` fills."""
    module = ir.Module()
    module.triple = target.triple
    emit(module)
    blocks = (block for function in module.functions for block in function.blocks)
    optimise = sum(len(block.instructions) for block in blocks) <= _MOST_OPTIMISED
    with _lock:
        machine = _machine(target, optimise)
        parsed = llvm.parse_assembly(str(module))
        parsed.data_layout = str(machine.target_data)
        parsed.verify()
        # The code is emitted already vectorised and tiled: it needs tidying, and none of the slow passes.
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        if optimise:
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
        passes.run(parsed, builder)
        return machine.emit_assembly(parsed).encode() if assembly else machine.emit_object(parsed)


class Library:
    """A loaded object file. Its code stays in memory as long as this object does."""

    def __init__(self, code: bytes, names: tuple[str, ...]) -> None:
        with _lock:
            _check_execution()
            self._code = code  # LLVM reads from this buffer without copying it
            # llvmlite's memory manager keeps code and constants together, as the small code model needs.
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(host()), use_lmm=True)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.addresses: tuple[int, ...] = tuple(self._engine.get_function_address(name) for name in names)


def _check_execution() -> None:
    """Where memory may not be made executable, LLVM loads the code all the same, and the first call crashes."""
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise BackendError(
            "elman runs code that it compiles, but this process may not make memory executable. That is the effect "
            "of systemd's MemoryDenyWriteExecute, of prctl(PR_SET_MDWE) and of SELinux's deny_execmem. Lift that "
            "for this program, or export the model as C or ONNX, which need no such right."
        ) from error


def _machine(target: Target, optimise: bool = True) -> llvm.TargetMachine:
    _initialize()
    family = llvm.Target.from_triple(target.triple)
    # The small code model reads constants relative to the instruction, and saves a register for each.
    return family.create_target_machine(
        target.cpu, target.features, 2 if optimise else 0, "pic", "small", jit=True
    )


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
