"""The CPU back end: LLVM code through llvmlite."""
