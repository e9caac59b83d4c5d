"""Runs the manual's examples, on small files with the names that they use, and follows its links."""

import io
import json
import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from commands import command
from manual_files import ROOT, write_all

import elman

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW = ("backbones", "claims", "memory", "sklearn", "trip")
QUICK = {"steps": 1, "hidden": 4, "threads": 1}
# They install, download or take minutes. What follows `elman` in a torchrun line is run as one process.
NOT_RUN = ("make ", "pip install ", "hf download ", "python benchmarks/")


@pytest.fixture(scope="module")
def _originals(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("manual"))
        write_all()
        return Path.cwd()


@pytest.fixture
def _files(_originals, tmp_path, monkeypatch):
    shutil.copytree(_originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))


def shell_lines(page):
    joined = re.sub(r"(?:\\|(?<=\|))\n", " ", blocks(page, "sh"))
    typed = re.findall(r"^\$ (.*)", blocks(page, "console"), re.MULTILINE)
    return [line for line in [*joined.splitlines(), *typed] if line and not line.startswith(NOT_RUN)]


def pages_with(examples):
    pages = [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem in SLOW))
        for page in filter(examples, PAGES)
    ]
    return pytest.mark.parametrize("page", pages)


@pytest.mark.usefixtures("_files")
@pages_with(lambda page: blocks(page, "python"))
def test_the_python_examples_run(page, monkeypatch):
    if page.stem == "gpu" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    train = elman.train

    def train_quickly(task, data, minutes=None, **options):
        more = {"encoder": "encoder"} if task == "caption" else {}
        return train(task, data, progress=False, **options | QUICK | more)

    monkeypatch.setattr(elman, "train", train_quickly)
    exec(blocks(page, "python"), {})


def quickly(words):
    """The same command with a budget of one step, and a small network unless it names a size."""
    if words[0] not in ("train", "compare", "trip"):
        return words
    if "--minutes" in words:
        del words[words.index("--minutes") : words.index("--minutes") + 2]
    if "--resume" in words:  # as if the run had crashed at once
        Path(words[words.index("-o") + 1]).unlink()
    size = [] if {"--hidden", "--init"} & set(words) else ["--hidden=8"]
    more = ["--encoder=encoder"] * ("caption" in words) + ["--lengths=8"] * ("compare" in words)
    return [*words, "--steps=1", "--threads=1", *size, *more]


NUMBER = r"-?\d[\d,]*\.\d+"
PRINTS = {
    "train": rf"(?ms)^valid.* {NUMBER} at step .*^saved +\S+",
    "eval": rf"(?msi)(test|validation).*^model +{NUMBER}",
    "predict": r"\A.*\n",  # a translator of one step may write empty lines
    "generate": r"(?s)\A.{20}",
    "probe": r"(?m)^- .*\d",
    "trip": r"solved|failed|partly",
    "size": r"(?ms)^cell +hidden.* total.*^\w+ +\d",
    "compare": rf"(?s)parameters.*{NUMBER}",
    "info": r"(?ms)^task +\w+$.*^parameters +[\d,]+$",
}
OPENS = {".elman": b'"elman"', ".html": b"<html", ".png": b"PNG", ".svg": b"<svg", ".jsonl": b'"step"'}


def check_result(words, printed):
    """What the command printed is its kind of result, and each file that it names is of that file's kind."""
    name = words[0]
    if "--help" in words:
        assert f"elman {name}" in printed
    elif name == "stream":
        answers = [json.loads(line) for line in printed.splitlines()]
        assert answers
        assert all(answer["step"] > 0 for answer in answers)
    elif "--json" in words:
        assert json.loads(printed)
    elif name in PRINTS and not (name == "predict" and "-o" in words):
        assert re.search(PRINTS[name], printed), printed
    for flag, value in pairwise(words):
        if flag in ("-o", "--report", "--plot", "--log"):
            written = Path(value).read_bytes()
            assert written
            assert OPENS.get(Path(value).suffix, b"") in written[:1000], value
    if name == "train" and "-o" in words:
        assert elman.load(words[words.index("-o") + 1]).task in words


@pytest.mark.usefixtures("_files")
@pages_with(shell_lines)
def test_the_commands_run(page, monkeypatch, capsys):
    for line in shell_lines(page):
        if line.startswith("cc "):  # the page's Python has exported what its C includes
            exec(blocks(page, "python"), {})
            Path("main.c").write_text(blocks(page, "c"))
            subprocess.run(f"{line} && ./a.out", shell=True, check=True)
            continue
        source, words, file = re.fullmatch(
            r"(?:(.*) \| |torchrun .* -m )?elman ([^<>|]*)(?:< (.*)|[>|].*)?", line
        ).groups()
        source = f"cat {file}" if file else (source or "true").replace(" -f ", " ")
        piped = subprocess.run(source, shell=True, check=True, capture_output=True).stdout
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
        words = quickly(shlex.split(words, comments=True))
        check_result(words, command(capsys, *words).out)


def test_links_lead_to_pages_and_headings():
    for page in PAGES:
        for path, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{page.name} links to {path}#{anchor}"
