"""How long `elman trip` takes, as a whole process.

    python benchmarks/trip.py [defaults] [far] [--minutes M] [--keep FOLDER]

defaults is the command with no options, which should end within 3 minutes. far is recall over 1,000 steps with
an LSTM, which should be solved within 5. The targets are for two cores.
"""

import argparse
import sys
from pathlib import Path

from command import run_elman

from elman.analysis.trip.report import verdict

PARTS = {"defaults": ("", 3), "far": ("--task recall --cell lstm --distances 1000", 5)}  # options, minutes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="defaults or far; default: both")
    parser.add_argument("--minutes", type=float, help="passed to the command; default: its own")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to write the pages")
    given = parser.parse_args()
    if unknown := set(given.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")

    status = 0
    for name in given.parts or PARTS:
        options, minutes = PARTS[name]
        command = ["trip", *options.split()]
        command += ["--minutes", str(given.minutes)] if given.minutes else []
        if given.keep:
            given.keep.mkdir(parents=True, exist_ok=True)
            command += ["--report", str(given.keep / f"trip-{name}.html")]
        rows, used = run_elman(*command)
        met = used.seconds <= 60 * minutes and (name != "far" or rows[0]["verdict"] == "solved")
        print(f"\n{name}: {used.seconds:.1f} s", *verdict(rows), sep="\n")
        print(f"target, {minutes} minutes: {'met' if met else 'MISSED'}")
        status |= not met
    return status


if __name__ == "__main__":
    sys.exit(main())
