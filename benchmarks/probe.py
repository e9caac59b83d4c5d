"""The time that `elman probe` takes on the Shakespeare model, with its report.

    python benchmarks/probe.py MODEL              a model from benchmarks/shakespeare.py -o MODEL
    python benchmarks/probe.py --minutes 3 [--keep FOLDER]    or train one first

It probes the last tenth of the file, which training holds out. The time is the whole process's, and the
target is for two cores.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from command import run_elman
from data import public

TARGET = 60  # seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--keep", type=Path, help="keep the report, and any model that was trained, here")
    options = parser.parse_args()
    source = public("tinyshakespeare/input.txt")
    text = source.read_text("utf-8")

    with tempfile.TemporaryDirectory() as scratch:
        folder, last_tenth = options.keep or Path(scratch), Path(scratch, "valid.txt")
        folder.mkdir(parents=True, exist_ok=True)
        last_tenth.write_text(text[int(0.9 * len(text)) :], "utf-8")
        model = options.model or folder / "plays.elman"
        if not options.model:
            run_elman("train", "text", source, "-o", model, "--minutes", options.minutes)
        result, used = run_elman("probe", model, last_tenth, "--report", folder / "memory.html")
        facts, _ = run_elman("info", model)
        print("{cell}, {layers} x {hidden} units, {parameters:,} parameters".format(**facts))

    print(result["verdict"])
    print(f"{used.seconds:.1f} s; the target of {TARGET} s is {'met' if used.seconds < TARGET else 'missed'}")
    sys.exit(used.seconds >= TARGET)


if __name__ == "__main__":
    main()
