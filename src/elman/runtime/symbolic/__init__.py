"""Builds a `Network` from operations on whole sequences, as PyTorch and ONNX state them.

    builder = NetworkBuilder(batch=3, steps=61)
    x = builder.input((BATCH, TIME, 8))
    network = builder.finish(x.map("tanh").reduce("sum", [1]).squeeze([1]))

`symbols` has the tensors, and `windows` and `recurrence` the operations that reach over time. `assembly` cuts the
result into layers, and `running` has the graphs of those that hold a past.
"""

from elman.runtime.symbolic.symbols import BATCH, TIME, NetworkBuilder, Symbol

__all__ = ["BATCH", "TIME", "NetworkBuilder", "Symbol"]
