"""A frozen, pretrained image encoder, and the learned projection of its features."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from elman.data.encoder_files import EncoderFiles
from elman.errors import ElmanError
from elman.models.attention import Memory
from elman.nn.dropout import Dropout

# ResNet's own 7 x 7 would take three times the disk, and the time to project at every step.
_GRID = 4
REGIONS = _GRID * _GRID
_BICUBIC = 3  # Pillow's number for it
# Of a region's centred features. Adam moves every weight alike, so thousands of inputs must each be small.
_FEATURE_NORM = 8.0


class ImageEncoder:
    """Turns images into small grids of features.

    encoder = ImageEncoder(find_encoder("microsoft/resnet-50"), torch.device("cpu"))
    grids = encoder(pixels)  # [B, size, size, 3] bytes -> [B, REGIONS, D] float16
    """

    def __init__(self, files: EncoderFiles, device: torch.device) -> None:
        self._files, self._device = files, device
        with _loading(files) as transformers:
            self._network = _load_network(transformers, files).to(device, memory_format=torch.channels_last)
            self._processor = files.record.own_processor and transformers.AutoImageProcessor.from_pretrained(
                files.folder, trust_remote_code=False, local_files_only=True
            )
        self.resample = int(getattr(self._processor, "resample", _BICUBIC))  # the filter to resize with

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        try:
            x = self.pixel_values(pixels).to(self._device, memory_format=torch.channels_last)
            grid = self._network(pixel_values=x, **self._unmasked(x)).last_hidden_state
        except (TypeError, ValueError, AttributeError, KeyError) as error:
            raise ElmanError(
                f"The encoder {self._files.name} does not turn images into features: {error}"
            ) from error
        if grid.ndim == 3:  # a vision transformer's patches, which follow its summary tokens
            size = math.isqrt(grid.shape[1])
            grid = grid[:, -size * size :].unflatten(1, (size, size)).permute(0, 3, 1, 2)
        # On the CPU, since MPS pools only by whole factors.
        regions = nn.functional.adaptive_avg_pool2d(grid.cpu(), _GRID).flatten(2).transpose(1, 2)
        largest = torch.finfo(torch.float16).max
        return regions.clamp(-largest, largest).half().contiguous().numpy()

    def pixel_values(self, pixels: np.ndarray) -> Tensor:
        """[B, 3, size, size], with the scaling and the channel order of the encoder's own processor."""
        if self._processor:
            options = {"do_resize": False, "do_center_crop": False, "input_data_format": "channels_last"}
            return self._processor(list(pixels), return_tensors="pt", **options)["pixel_values"].float()
        settings, x = self._files.processor, torch.from_numpy(pixels) / 255
        if settings.get("do_normalize", True):
            x = (x - torch.tensor(settings["image_mean"])) / torch.tensor(settings["image_std"])
        return x.permute(0, 3, 1, 2)

    def _unmasked(self, x: Tensor) -> dict[str, Tensor]:
        """A masked autoencoder shuffles its patches by `noise`, even when it masks none. This keeps their order."""
        config = self._network.config
        if config.model_type != "vit_mae":
            return {}
        patches = self._network.embeddings.patch_embeddings.num_patches
        return {"noise": torch.arange(patches, device=x.device).expand(len(x), -1)}


@contextmanager
def _loading(files: EncoderFiles) -> Iterator[Any]:
    """Gives the transformers package, quietened, and words its errors."""
    try:
        import transformers
    except ImportError:
        raise ElmanError("An image encoder needs transformers. Run: pip install 'elman[vision]'") from None

    # It would print a progress bar, and a table to say that the classifier on top goes unused.
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng([]):  # so that a run is the same whether or not its features were cached
            yield transformers
    except Exception as error:  # transformers, safetensors and each model's own checks share no base class
        raise ElmanError(f"Cannot load the encoder {files.name}: {error}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _load_network(transformers: Any, files: EncoderFiles) -> Any:
    network, report = transformers.AutoModel.from_pretrained(
        files.folder,
        dtype=torch.float32,
        use_safetensors=True,
        trust_remote_code=False,
        local_files_only=True,
        output_loading_info=True,
    )
    # transformers fills in absent weights at random. A pooler's do no harm, since its output is not used.
    if absent := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise ValueError(f"it lacks {len(absent)} of its weights, such as {absent[0]}.")
    network.eval().requires_grad_(False)
    if network.config.model_type == "resnet":
        _fold_batch_norms(network)
    if hasattr(network.config, "mask_ratio"):
        network.config.mask_ratio = 0.0
    return getattr(network, "vision_model", network)  # CLIP and its kin also hold a text model


def _fold_batch_norms(network: nn.Module) -> None:
    for layer in list(network.modules()):
        convolution, norm = getattr(layer, "convolution", None), getattr(layer, "normalization", None)
        if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            layer.convolution, layer.normalization = fuse_conv_bn_eval(convolution, norm), nn.Identity()
        if isinstance(layer, nn.ReLU):
            layer.inplace = True


class ImageFeatures(Protocol):
    def grids(self) -> Tensor:
        """The images' features, [B, regions, D]."""


class ImageProjection(nn.Module):
    """Maps images' features to a decoder's `Memory`. With one region, each grid is averaged first."""

    centre: Tensor
    scale: Tensor

    def __init__(self, features: int, width: int, regions: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("scale", torch.ones(1))
        self.projection = nn.Linear(features, width)
        self.places = nn.Parameter(torch.zeros(regions, width))  # position embeddings; a key in model files
        self.dropout = Dropout(dropout)

    def standardise(self, images: ImageFeatures) -> None:
        """Fits the centre and scale to a sample. One scale serves all: most channels are nearly always zero."""
        grids = self._regions(images)
        self.centre.copy_(grids.mean((0, 1)))
        norm = (grids - self.centre).square().sum(-1).mean().sqrt().item()
        self.scale.fill_(_FEATURE_NORM / norm if norm > 1e-6 else 1.0)

    def forward(self, images: ImageFeatures) -> Memory:
        x = self.projection(self.dropout((self._regions(images) - self.centre) * self.scale))
        B, S, M = x.shape
        values, summary = (nn.functional.layer_norm(one, (M,)) for one in (x + self.places, x.mean(1)))
        return Memory(values, torch.full((B,), S, device=x.device), summary)

    def _regions(self, images: ImageFeatures) -> Tensor:
        grids = images.grids().to(self.centre.device).float()
        return grids.mean(1, keepdim=True) if len(self.places) == 1 else grids
