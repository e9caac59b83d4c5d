"""From a step to native code: the graph, its derivatives, the planner, and the LLVM and Triton back ends."""
