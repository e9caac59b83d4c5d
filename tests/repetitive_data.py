"""Data with copies and with words that occur once, for the tasks that read text.

The checkpoints in tasks/version1/text_tasks were made from it, so it must not change.
"""

import shutil
from pathlib import Path

from images import COLOURS, draw

WORDS = ["the", "red", "fox", "ran", "over", "a", "hill"]
LINES = [
    " ".join(
        [*(WORDS[(n * k + n // 7) % 7] for k in range(1, 3 + n % 3)), f"z{chr(122 - n % 26)}" * (n > 19)]
    )
    for n in [*range(40), *range(10)]
]


def repetitive(task):
    """The data and the options. Files are written to the current folder."""
    options = {"hidden": 4, "layers": 1, "batch": 5, "steps": 8, "dropout": 0, "threads": 1, "device": "cpu"}
    if task == "text":
        Path("text.txt").write_bytes("\n".join(LINES).encode())
        return "text.txt", options | {"tokens": "word", "window": 4}
    if task == "classify":
        return [(line, "ab"["fox" in line]) for line in LINES], options
    if task == "tag":
        return [[(word, "CBA"[len(word) % 3]) for word in line.split()] for line in LINES], options
    if task == "translate":
        return [(line, line[::-1]) for line in LINES], options
    names = [draw(Path(f"{n}.ppm"), [*COLOURS][n % 4], n).name for n in range(10)]
    rows = [f"{name},{line}\n" for name, line in zip(names * 5, LINES, strict=True)]
    Path("captions.csv").write_bytes("".join(["image,caption\n", *rows]).encode())
    shutil.copytree(Path(__file__).parent / "tasks/version1/caption_encoder", "encoder", dirs_exist_ok=True)
    return "captions.csv", options | {"tokens": "word", "encoder": "encoder"}
