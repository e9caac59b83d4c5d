"""`elman generate`."""

from collections.abc import Iterable
from typing import Annotated

import typer

from elman.cli.flags import ModelFile
from elman.cli.output import print_result
from elman.tasks import load

EXAMPLE = "plays.elman --prompt ROMEO"


def command(
    model: ModelFile,
    prompt: Annotated[str, typer.Option(metavar="TEXT", help="The text to go on from.")] = "",
    length: Annotated[int, typer.Option(metavar="N", help="Tokens to write.")] = 500,
    temperature: Annotated[
        float | None,
        typer.Option(metavar="T", help="1 samples from the model's distribution; 0 is greedy. Default: 0.8."),
    ] = None,
    top_k: Annotated[int | None, typer.Option(metavar="K", help="Draw from the K likeliest tokens.")] = None,
    top_p: Annotated[
        float | None, typer.Option(metavar="P", help="Draw from the fewest tokens that hold probability P.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The same seed gives the same text.")] = None,
    beam: Annotated[
        int | None, typer.Option(metavar="N", help="Do not draw: search for the likeliest text, N at a time.")
    ] = None,
    stop: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="End just before this text. It may be given again."),
    ] = None,
) -> None:
    """Write text with a text model: the prompt, and then each token as it is drawn."""
    pieces = load(model).generate_pieces(
        prompt, length, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed, beam=beam, stop=stop
    )
    print_as_made(prompt, pieces)


def print_as_made(prompt: str, pieces: Iterable[str]) -> None:
    print_result(prompt)
    for piece in pieces:
        print_result(piece)
    print()
