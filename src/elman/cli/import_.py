"""`elman import`."""

from pathlib import Path
from typing import Annotated

import typer

from elman.cli.output import notice
from elman.outputs import reserve
from elman.runtime.model_file import write
from elman.runtime.stack import Direction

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
    """Make a model from an ONNX chain of embedding, recurrent and linear nodes, or from one node of any graph."""
    from elman.interop.onnx.importer import from_onnx

    with reserve(output, file, flag="-o", kind="model"):
        imported = from_onnx(file, node)
        write(output, imported.bundle)
    for line in imported.notices:
        notice(line)
    stack = imported.bundle.stack
    parts = [f"{stack.input_size} inputs" if stack.embedding is None else f"{len(stack.embedding):,} tokens"]
    for step in stack.steps():
        if isinstance(step, Direction):
            parts.append(f"{'reverse ' * step.reverse}{step.cell.name} {step.output_size}")
        else:
            parts.append(f"linear {step.output_size} {step.activation or ''}".strip())
    notice(
        f"Wrote {output}: {', '.join(parts)}; largest difference from onnxruntime {imported.difference:.1e}."
    )
