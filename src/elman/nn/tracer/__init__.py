"""Turns a function of torch tensors into a graph.

    program = trace(lambda inputs, states: ([y], [h]), {"x": x}, {"h": h}, Snapshot(module))
    outputs, states = program.run([xs], [h], lengths=None)

`recording` follows torch's operators, with the rules in `operators`, and leaves `terms` and a `prologue`.
`lowering` makes a graph of the terms. A `snapshot` tells when the trace no longer holds.

`whole` follows a whole network over time in the same way, with the rules in `sequence_operators`.
"""

from elman.nn.tracer.program import Program, trace
from elman.nn.tracer.snapshot import Snapshot, same_random_state

__all__ = ["Program", "Snapshot", "same_random_state", "trace"]
