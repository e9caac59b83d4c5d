"""The arguments and flags that several commands take, declared once so that they mean the same in each."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON value.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A .elman file.", show_default=False)]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="The data's encoding, such as cp1252 or utf-16.")]
Decimal = Annotated[
    str | None, typer.Option(metavar="MARK", help="A table's decimal mark, . or , where it is in doubt.")
]
DateFormat = Annotated[
    str | None,
    typer.Option(
        metavar="FORMAT", help="Where dates are in doubt: day-first, month-first, or such as %d/%m/%y."
    ),
]

# For the models that write: translate and caption.
BeamWidth = Annotated[
    int | None,
    typer.Option(metavar="N", help="The outputs that the search keeps open; 1 is greedy. Default: 5."),
]
LengthPenalty = Annotated[
    float | None,
    typer.Option(
        metavar="A", help="Rank outputs by log probability / length ** A: more is longer. Default: 1."
    ),
]
PictureEncoder = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Where a caption model's encoder is: a hub name or a folder."),
]
