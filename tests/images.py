"""Drawn images, and tiny encoders with random weights, for the tests of captioning."""

import json

import numpy as np
import torch
from PIL import Image, ImageDraw

COLOURS = {"red": (220, 30, 30), "green": (30, 170, 50), "blue": (30, 60, 220), "yellow": (230, 220, 40)}
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]


def draw(path, colour, seed=0):
    """A ball somewhere on grey."""
    x, y = np.random.default_rng(seed).integers(0, 20, 2).tolist()
    image = Image.new("RGB", (48, 48), (128 + seed % 16,) * 3)
    ImageDraw.Draw(image).ellipse((x, y, x + 28, y + 28), COLOURS[colour])
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def save_encoder(folder, network, **settings):
    network.save_pretrained(folder)
    settings = {"size": 32, "image_mean": MEAN, "image_std": STD} | settings
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


def tiny_resnet():
    """The same weights every time, with batch norms that are not the identity."""
    from transformers import ResNetConfig, ResNetModel

    network = ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[16, 24], depths=[1, 1]))
    random = np.random.RandomState(0)
    for _, value in sorted(network.state_dict().items()):
        if value.ndim == 4:
            value.copy_(torch.from_numpy(random.randn(*value.shape) / value[0].numel() ** 0.5))
        elif value.ndim == 1:
            value.add_(torch.from_numpy(random.uniform(-0.2, 0.2, value.shape)))
    return network.eval()
