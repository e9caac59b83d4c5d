"""Runs exported C on emulated Cortex-M boards and as WebAssembly, and compares it with the stream.

    apt-get install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
    apt-get install clang lld wasi-libc libclang-rt-dev-wasm32 nodejs
    python tests/c_devices.py [MODEL ...]

Without a model file it tries a GRU, an LSTM with a head, a text model and a matrix cell, each also in int8.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from c_models import STRICT
from random_networks import MIXING, bare, dense, normal, recurrent, text_network

import elman
from elman.runtime.model_file import Bundle
from elman.runtime.network import Network
from elman.tasks import as_model

STEPS = 50
TOLERANCE = 1e-4

# The first half of the inputs goes step by step, and the rest as one block.
DRIVER = """#include "net.c"
static const {kind} inputs[] = {{{inputs}}};
static net_state state;
float outputs[{steps} * NET_OUTPUTS];

float *run(void)
{{
    net_reset(&state);
    for (int t = 0; t < {half}; t++) net_step(&state, {one}, outputs + t * NET_OUTPUTS);
    net_process(&state, inputs + {half} * {width}, outputs + {half} * NET_OUTPUTS, {steps} - {half});
    return outputs;
}}
"""

# No operating system and no start-up code. The results leave by semihosting, as words in hexadecimal.
BOARD = """#include "driver.c"
#define stack_top ((unsigned *)0x20400000)
static volatile unsigned *const systick = (unsigned *)0xe000e010;

static void host(int call, const void *argument)
{
    __asm__ volatile("mov r0, %0; mov r1, %1; bkpt 0xab" : : "r"(call), "r"(argument) : "r0", "r1", "memory");
}

static void print(unsigned word)
{
    char text[10];
    for (int j = 0; j < 8; j++) text[j] = "0123456789abcdef"[word >> (28 - 4 * j) & 15];
    text[8] = '\\n', text[9] = 0;
    host(4, text);
}

static void fault(void) { host(0x18, 0); }

static void start(void)
{
    *(volatile unsigned *)0xe000ed88 |= 15u << 20; /* turns on the FPU, if there is one */
    __asm__ volatile("dsb; isb" : : : "memory");
    volatile unsigned *deepest = stack_top - 65536;
    for (volatile unsigned *word = deepest; word < stack_top - 32; word++) *word = 0xa5a5a5a5;
    systick[1] = 0xffffff, systick[2] = 0, systick[0] = 5;
    float *(*volatile call)(void) = run;
    call();
    print(systick[0] >> 16 ? 0 : 0xffffff - systick[2]); /* zero if the counter ran out */
    while (*deepest == 0xa5a5a5a5) deepest++;
    print(4 * (unsigned)(stack_top - deepest));
    for (unsigned j = 0; j < sizeof outputs / 4; j++) print(((net_word){outputs[j]}).bits + 0u);
    host(0x18, (void *)0x20026);
}

__attribute__((section(".vectors"), used)) static const struct { unsigned *stack; void (*handlers[3])(void); }
vectors = {stack_top, {start, fault, fault}};
"""
LINKER = """MEMORY { flash : ORIGIN = 0, LENGTH = 4M  ram : ORIGIN = 0x20000000, LENGTH = 4M }
SECTIONS { .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.ARM.exidx*) } > flash
           .data : { *(.data*) *(.bss*) } > ram }
"""
NODE = """const { exports } = new WebAssembly.Instance(new WebAssembly.Module(require("fs").readFileSync("net.wasm")));
process.stdout.write(Buffer.from(exports.memory.buffer, exports.run(), 4 * process.argv[1]));
"""
INSTRUCTIONS_A_TICK = 40  # qemu is told that one takes a nanosecond, and these boards' clocks run at 25 MHz


def call(folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL, timeout=600)
    if result.returncode:
        raise RuntimeError(f"{command[0]} failed: {result.stderr.decode()}")
    return result


def cortex_m(board, flags, folder, count):
    (folder / "board.c").write_text(BOARD)
    (folder / "board.ld").write_text(LINKER)
    build = [
        "-std=c99",
        *STRICT,
        "-Wno-sign-conversion",
        "-mthumb",
        *flags.split(),
        "-nostartfiles",
        "-Tboard.ld",
    ]
    call(folder, "arm-none-eabi-gcc", *build, "board.c", "-o", "board.elf", "-lm")
    machine = f"-M {board} -nographic -nic none -semihosting -icount shift=0 -kernel board.elf"
    printed = call(folder, "qemu-system-arm", *machine.split()).stderr.decode().splitlines()
    ticks, stack, *words = (int(line, 16) for line in printed[-2 - count :])
    flash = int(call(folder, "arm-none-eabi-size", "board.elf").stdout.split()[6])
    instructions = f"{ticks * INSTRUCTIONS_A_TICK // STEPS:,}" if ticks else "over 13 million"
    return np.uint32(words).view(
        np.float32
    ), f"{instructions} instructions a step, {flash:,} B flash, {stack:,} B stack"


def has_wasi_libc():
    found = call(None, "clang", "--target=wasm32-wasi", "-print-file-name=libc.a").stdout.decode().strip()
    return Path(found).is_file()


def webassembly(flags, folder, count):
    link = ["-nostartfiles", "-Wl,--no-entry,--export=run,--stack-first,-z,stack-size=1048576"]
    build = ["--target=wasm32-wasi", "-std=c99", *STRICT, *flags.split(), *link]
    call(folder, "clang", *build, "driver.c", "-o", "net.wasm", "-lm")
    printed = call(folder, "node", "-e", NODE, str(count)).stdout  # the module is given no imports
    return np.frombuffer(printed, np.float32), f"{(folder / 'net.wasm').stat().st_size:,} B"


DEVICES = {
    "Cortex-M4F": partial(cortex_m, "mps2-an386", "-mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16"),
    "Cortex-M3": partial(cortex_m, "mps2-an385", "-mcpu=cortex-m3"),
    "WebAssembly": partial(webassembly, ""),
    "WebAssembly SIMD": partial(webassembly, "-msimd128"),
}


def run_on(device, model, folder):
    """The largest difference from the stream, as a share of the largest output, and what the device measured."""
    network = model.bundle.network
    if network.embedding is None:
        xs, width = normal(STEPS, network.input_size), network.input_size
        fields = {
            "kind": "float",
            "inputs": ", ".join(f"{x:.9e}f" for x in xs.ravel()),
            "one": f"inputs + t * {width}",
        }
    else:
        xs, width = np.random.default_rng(0).integers(len(network.embedding), size=STEPS), 1
        fields = {"kind": "int", "inputs": ", ".join(map(str, xs)), "one": "inputs[t]"}
    model.export(folder / "net.c")
    (folder / "driver.c").write_text(DRIVER.format(steps=STEPS, half=STEPS // 2, width=width, **fields))
    expected = model.runtime.stream().feed(xs).ravel()
    ys, figures = DEVICES[device](folder, len(expected))
    return np.abs(ys - expected).max() / max(np.abs(expected).max(), 1), figures


def examples():
    networks = {
        "GRU 1 x 20": bare(elman.cells.gru, 1, 20),
        "LSTM 16 x 64, head": Network((recurrent(elman.cells.lstm, 16, 64), dense(64, 10, "softmax"))),
        "text": text_network(30),
        "deltanet": bare(MIXING["deltanet"], 3, 3),
    }
    for name, network in networks.items():
        yield name, (model := as_model(Bundle("layer", network)))
        yield f"{name}, int8", model.quantize()


def main(paths):
    worst = []
    with tempfile.TemporaryDirectory() as folder:
        for name, model in [(path, elman.load(path)) for path in paths] or examples():
            for device in DEVICES:
                difference, figures = run_on(device, model, Path(folder))
                worst.append(difference)
                print(f"{name:26} {device:17} differs by {difference:.0e}; {figures}", flush=True)
    return 0 if np.max(worst) < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
