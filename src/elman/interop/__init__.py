"""Models to ONNX and C, and from ONNX."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from elman.atomic import replace_file
from elman.errors import ElmanError
from elman.runtime.model_file import Bundle
from elman.runtime.window import Windowing


def export(
    bundle: Bundle,
    path: str | os.PathLike[str],
    *,
    prefix: str | None = None,
    facts: Mapping[str, Any] | None = None,
    window: Windowing | None = None,
) -> str:
    """Write the model in the form that the path's ending names, and return a line that describes it.

    `facts` are those of `Model.info`. Where they name the inputs and targets, the file does too. With a `window`,
    the file takes raw rows and gives a forecast.
    """
    names = {key: facts[key] for key in ("inputs", "targets", "classes") if facts and key in facts}
    if len(names.get("inputs", ())) != bundle.network.input_size:  # a column of text becomes many numbers
        names.pop("inputs", None)
    for network in (bundle.network, *bundle.networks.values()):
        if network.baselines:
            raise ElmanError(
                f"A {network.baselines[0].design.kind} cannot be exported: ONNX and C are written from a cell's "
                "graph, and it has none. Run it with elman.load(), or train with a recurrent --cell."
            )
    if bundle.networks:
        raise ElmanError(
            f"A {bundle.task} model joins several networks, and only a single one can be exported. "
            "elman.load() and `elman predict` run it without torch."
        )
    suffix = Path(path).suffix.lower()
    if suffix == ".onnx":
        if prefix is not None:
            raise ElmanError("A prefix names the symbols of a C file. Leave it out for ONNX.")
        from elman.interop.onnx.exporter import to_onnx
        from elman.interop.onnx.window import window_to_onnx

        data, summary = window_to_onnx(bundle, window) if window else to_onnx(bundle, names)
    elif suffix in (".c", ".h"):
        from elman.interop.c.source import default_prefix, to_c
        from elman.interop.c.window import window_to_c

        prefix = default_prefix(Path(path).stem) if prefix is None else prefix
        name, rate = Path(path).name, (facts or {}).get("sample_rate")
        source = (
            window_to_c(bundle, window, prefix, name) if window else to_c(bundle, prefix, name, names, rate)
        )
        data = source.encode("ascii")
        summary = f"C99 with {prefix}_state, {prefix}_reset, {prefix}_step and {prefix}_process"
    else:
        raise ElmanError(f"Expected a file name that ends in .onnx, .c or .h, but got {path}.")
    replace_file(path, data)
    return summary
