from elman.training.progress import silence as silence
