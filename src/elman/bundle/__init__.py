"""The `.elman` file, and the torch-free description of a model that it holds."""
