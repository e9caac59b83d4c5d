"""Installs elman-runtime in a new environment, weighs it, and runs and exports a model with it."""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
MOST_MEGABYTES = 320


def run(*words):
    alone = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, env=alone).stdout


with tempfile.TemporaryDirectory() as folder:
    venv.create(folder)
    programs = Path(folder, "Scripts" if sys.platform == "win32" else "bin")
    run(sys.executable, "-m", "pip", "--python", folder, "install", "-q", ROOT / "elman-runtime")
    megabytes = sum(path.lstat().st_size for path in Path(folder).rglob("*") if path.is_file()) / 1e6
    print(f"elman-runtime takes {megabytes:.0f} MB with its dependencies.")
    assert megabytes < MOST_MEGABYTES

    model = ROOT / "tests" / "runtime" / "version1" / "text.elman"
    assert len(run(programs / "elman", "generate", model, "--length=20")) > 20
    run(programs / "elman", "export", model, "-o", Path(folder, "text.c"))
    assert "text_step" in Path(folder, "text.c").read_text(encoding="utf-8")
