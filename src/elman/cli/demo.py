"""`elman demo`."""

import io
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Annotated

import typer

from elman.analysis.report.page import check_page
from elman.cli.generate import print_as_made
from elman.cli.output import notice
from elman.cli.probe import print_verdict
from elman.cli.train import exit_as_ended, print_outcome
from elman.outputs import reserve
from elman.tasks.train import train

EXAMPLE = "--minutes 1"
_PROMPTS = ("A function ", "The class ", "If the ")


def command(
    minutes: Annotated[
        float, typer.Option(metavar="M", help="Time for training. The probe comes after it.")
    ] = 1.0,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="MODEL", help="Save the model here too.")
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Where the page of charts goes. Default: a temporary folder."),
    ] = None,
) -> None:
    """Train a character model on Python's own language reference, print samples, and probe its memory."""
    if report is not None:
        with reserve(output, flag="-o", kind="model"):  # so that the two cannot name one file
            check_page(report)
    notice("Learning to write the Python language reference, one character at a time.")
    text = _reference()
    # The probe gets text that training never sees. Whoever asks for a short run gets a short probe too.
    size = min(len(text) // 10, int(40_000 * minutes) + 500)
    model = train("text", io.StringIO(text[:-size]), minutes=minutes, output=output)
    print_outcome(model)
    for seed, prompt in enumerate(_PROMPTS):
        print(f"\n--- after {prompt!r} ---")
        print_as_made(prompt, model.generate_pieces(prompt, 300, temperature=0.6, seed=seed))
    if model.training["ended"] != "interrupted":  # whoever pressed Ctrl-C wants no more work
        print("\n--- what it remembers ---", flush=True)
        report = report or Path(tempfile.mkdtemp(prefix="elman-demo-"), "memory.html")
        print_verdict(model.probe(io.StringIO(text[-size:]), report=report))
        print(f"\nThe charts: {report.resolve().as_uri()}", flush=True)
    notice(
        "\nNow on a text of your own:\n  elman train text FILE -o my.elman\n  elman generate my.elman\n"
        "  elman probe my.elman FILE --report memory.html"
    )
    exit_as_ended(model)


def _reference() -> str:
    """Each paragraph that is no table, once: topics quote each other, which would flatter the validation."""
    paragraphs = (paragraph for topic in topics.values() for paragraph in topic.split("\n\n"))
    return "\n\n".join(dict.fromkeys(paragraph for paragraph in paragraphs if "+---" not in paragraph))
