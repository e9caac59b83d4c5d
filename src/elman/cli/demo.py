"""`elman demo`."""

import io
from pathlib import Path
from pydoc_data.topics import topics
from typing import Annotated

import typer

from elman.cli.generate import print_as_made
from elman.cli.output import notice
from elman.cli.train import exit_as_ended, print_outcome
from elman.model import train

_PROMPTS = ("A function ", "The class ", "If the ")


def command(
    minutes: Annotated[float, typer.Option(metavar="M", help="How long to train.")] = 1.0,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="MODEL", help="Save the model here too.")
    ] = None,
) -> None:
    """Train a character model on the language reference that ships with Python, and print samples."""
    notice("Learning to write the Python language reference, one character at a time.")
    model = train("text", io.StringIO(_reference()), minutes=minutes, output=output)
    print_outcome(model)
    for seed, prompt in enumerate(_PROMPTS):
        print(f"\n--- after {prompt!r} ---")
        print_as_made(prompt, model.generate_pieces(prompt, 300, temperature=0.6, seed=seed))
    notice("\nNow on a text of your own:\n  elman train text FILE -o my.elman\n  elman generate my.elman")
    exit_as_ended(model)


def _reference() -> str:
    """Each paragraph that is no table, once: topics quote each other, which would flatter the validation."""
    paragraphs = (paragraph for topic in topics.values() for paragraph in topic.split("\n\n"))
    return "\n\n".join(dict.fromkeys(paragraph for paragraph in paragraphs if "+---" not in paragraph))
