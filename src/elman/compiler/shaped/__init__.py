"""Plans a step whose values have any shape.

`tape` chooses what the forward pass keeps. `lowering` turns reshapes, slices and broadcasts into strides.
`phases` finds the recurrences, and so what can leave the time loops. `planner` fuses the rest into loop nests,
and `layout` splits matrix states into blocks and gives everything its memory.
"""
