"""A decoder as a model file holds it: each layer a network, and what joins them as arrays."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from elman.models.arrays import to_array
from elman.models.config import CONDITIONS
from elman.models.decoder import Decoder
from elman.models.restore import LayerList
from elman.nn.saving import trace
from elman.runtime.model_file import Bundle, array, expect, unusable
from elman.runtime.network import Network, list_names
from elman.runtime.serialize import Arrays

_PREFIX = "decoder."


def decoder_parts(decoder: Decoder) -> tuple[Network, dict[str, Network], Arrays]:
    """The first layer with the embedding, the layers above it by name, and the other weights."""
    backbones: list[Any] = [block.backbone for block in decoder.blocks]
    first, *others = (trace(backbone, decoder.head.weight[None, :1]) for backbone in backbones)
    networks = {f"{_PREFIX}{at}": network for at, network in enumerate(others, 1)}
    arrays = {_PREFIX + name: to_array(weight) for name, weight in _other_weights(decoder).items()}
    return replace(first, embedding=to_array(decoder.head.weight)), networks, arrays


def decoder_networks(bundle: Bundle) -> list[Network]:
    networks = [bundle.network]
    while above := bundle.networks.get(f"{_PREFIX}{len(networks)}"):
        networks.append(above)
    return networks


def restore_decoder(bundle: Bundle, memory_size: int, condition: str) -> Decoder:
    networks, table, width = decoder_networks(bundle), bundle.network.embedding, bundle.network.input_size
    if table is None or condition not in CONDITIONS:
        raise unusable(bundle, f"its decoder needs an embedding, and one of {', '.join(CONDITIONS)}")
    expect(
        bundle,
        all(network.input_size == width and network.causal for network in networks),
        "its decoder's layers must be equally wide, and read forwards",
    )

    # The matrices are checked before any is made, so that a small file cannot claim a vast network.
    array(bundle, f"{_PREFIX}start.weight", width, memory_size)
    for at, network in enumerate(networks):
        own, read = network.output_size, memory_size * (condition == "attend")
        array(bundle, f"{_PREFIX}blocks.{at}.mix.weight", width, own + read)
        if read:
            array(bundle, f"{_PREFIX}blocks.{at}.attention.query.weight", own, own)
            array(bundle, f"{_PREFIX}blocks.{at}.attention.key.weight", own, read)
    with torch.random.fork_rng([]):
        backbones = [LayerList(network.layers) for network in networks]
        decoder = Decoder(backbones, width, np.ones(len(table), np.int64), memory_size, str(condition))
    with torch.no_grad():
        decoder.head.weight.copy_(torch.tensor(table))
        others = {_PREFIX + name: weight for name, weight in _other_weights(decoder).items()}
        for name, weight in others.items():
            weight.copy_(torch.tensor(array(bundle, name, *weight.shape)))
    unused = [name for name in bundle.arrays if name.startswith(_PREFIX) and name not in others]
    expect(bundle, not unused, f"its decoder has the unused weights {list_names(unused)}")
    return decoder.eval()


def _other_weights(decoder: Decoder) -> dict[str, torch.Tensor]:
    weights = decoder.named_parameters()
    return {name: one for name, one in weights if ".backbone." not in name and name != "head.weight"}
