"""`elman import`."""

from pathlib import Path
from typing import Annotated

import typer

from elman.cli.output import notice
from elman.outputs import reserve
from elman.runtime.model_file import write

EXAMPLE = "plays.onnx -o plays.elman"


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An ONNX model.", show_default=False)],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="The .elman file to write.")
    ],
    node: Annotated[
        str | None, typer.Option(metavar="NAME", help="Import only this RNN, GRU or LSTM node.")
    ] = None,
) -> None:
    """Make a model from an ONNX network over a sequence, or from one recurrent node of any graph."""
    from elman.interop.onnx.importer import from_onnx

    with reserve(output, file, flag="-o", kind="model"):
        imported = from_onnx(file, node)
        write(output, imported.bundle)
    for line in imported.notices:
        notice(line)
    network = imported.bundle.network
    parts = [
        f"{network.input_size} inputs" if network.embedding is None else f"{len(network.embedding):,} tokens"
    ]
    parts += [f"{'reverse ' * step.reverse}{step.name} {step.output_size}" for step in network.steps()]
    notice(
        f"Wrote {output}: {', '.join(parts)}; largest difference from onnxruntime {imported.difference:.1e}."
    )
