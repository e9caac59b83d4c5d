"""The one training loop, and what feeds, times and shows it. Only `loop` and `device` import torch."""
