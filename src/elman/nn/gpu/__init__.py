"""Runs layers on a CUDA device: through cuDNN where it has the layer, and through generated Triton otherwise."""
