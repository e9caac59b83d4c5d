"""A frozen, pretrained image encoder, and the learned projection of its features."""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from elman.data.encoder_files import EncoderFiles
from elman.errors import ElmanError
from elman.models.attention import Memory
from elman.nn.dropout import Dropout

# A frozen, pretrained network that turns pictures into small grids of features.
#
# encoder = PictureEncoder(find_encoder("microsoft/resnet-50"), torch.device("cpu"))
# grids = encoder(pixels)  # [B, side, side, 3] bytes -> [B, REGIONS, D] float16

# Regions along a side. ResNet's own 7 would take three times the disk, and the time to project at every step.
_GRID = 4
REGIONS = _GRID * _GRID


class ImageEncoder:
    def __init__(self, files: EncoderFiles, device: torch.device) -> None:
        self._name = files.name
        self._network = _load(files).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._mean, self._std = (
            torch.tensor(v, device=device).view(-1, 1, 1) for v in (files.mean, files.std)
        )

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        x = torch.from_numpy(pixels).to(self._mean.device).permute(0, 3, 1, 2) / 255
        try:
            grid = self._network(pixel_values=(x - self._mean) / self._std).last_hidden_state
        except (TypeError, ValueError, AttributeError) as error:
            raise ElmanError(
                f"The encoder {self._name} does not turn pictures into features: {error}"
            ) from error
        if grid.ndim == 3:  # a vision transformer's patches, which follow its summary tokens
            side = math.isqrt(grid.shape[1])
            grid = grid[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        regions = nn.functional.adaptive_avg_pool2d(grid, _GRID).flatten(2).transpose(1, 2)
        most = torch.finfo(torch.float16).max
        return regions.clamp(-most, most).half().contiguous().cpu().numpy()


def _load(files: EncoderFiles) -> nn.Module:
    try:
        from transformers import AutoModel
        from transformers.utils import logging
    except ImportError:
        raise ElmanError("A picture encoder needs transformers. Run: pip install 'elman[vision]'") from None

    # It would print a progress bar, and a table to say that the classifier on top goes unused.
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng([]):  # so that a run is the same whether or not its features were cached
            network, report = AutoModel.from_pretrained(
                files.folder,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                local_files_only=True,
                output_loading_info=True,
            )
    except Exception as error:  # transformers, safetensors and each model's own checks share no base class
        raise ElmanError(f"Cannot load the encoder {files.name}: {error}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
    # transformers fills in absent weights at random. A pooler's do no harm, since its output is not used.
    if absent := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise ElmanError(f"The encoder {files.name} lacks {len(absent)} of its weights, such as {absent[0]}.")
    network.eval().requires_grad_(False)
    if network.config.model_type == "resnet":
        _fold_batch_norms(network)
    return getattr(network, "vision_model", network)  # CLIP and its kin also hold a text model


def _fold_batch_norms(network: nn.Module) -> None:
    for layer in list(network.modules()):
        convolution, norm = getattr(layer, "convolution", None), getattr(layer, "normalization", None)
        if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            layer.convolution, layer.normalization = fuse_conv_bn_eval(convolution, norm), nn.Identity()
        if isinstance(layer, nn.ReLU):
            layer.inplace = True


# The learned step from a frozen encoder's features to a decoder's memory.

# Of a region's centred features. Adam moves every weight alike, so thousands of inputs must each be small.
_LENGTH = 8.0


class ImageFeatures(Protocol):
    def grids(self) -> Tensor:
        """Their features, [B, regions, D]."""


class ImageProjection(nn.Module):
    """Pictures to a `Memory`. With one region, each one's grid is averaged first."""

    centre: Tensor
    scale: Tensor

    def __init__(self, features: int, width: int, regions: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("scale", torch.ones(1))
        self.projection = nn.Linear(features, width)
        self.places = nn.Parameter(torch.zeros(regions, width))
        self.dropout = Dropout(dropout)

    def standardise(self, pictures: ImageFeatures) -> None:
        """Fits the centre and scale to a sample. One scale serves all: most channels are nearly always zero."""
        grids = self._regions(pictures)
        self.centre.copy_(grids.mean((0, 1)))
        spread = (grids - self.centre).square().sum(-1).mean().sqrt().item()
        self.scale.fill_(_LENGTH / spread if spread > 1e-6 else 1.0)

    def forward(self, pictures: ImageFeatures) -> Memory:
        x = self.projection(self.dropout((self._regions(pictures) - self.centre) * self.scale))
        B, S, M = x.shape
        values, summary = (nn.functional.layer_norm(one, (M,)) for one in (x + self.places, x.mean(1)))
        return Memory(values, torch.full((B,), S, device=x.device), summary)

    def _regions(self, pictures: ImageFeatures) -> Tensor:
        grids = pictures.grids().to(self.centre.device).float()
        return grids.mean(1, keepdim=True) if len(self.places) == 1 else grids
