"""A decoder as a model file holds it: each layer a stack, and what joins them as arrays."""

from __future__ import annotations

import numpy as np
import torch

from elman.models.arrays import to_array
from elman.models.backbone import to_layers
from elman.models.config import CONDITIONS
from elman.models.decoder import Decoder
from elman.models.restore import Chain
from elman.runtime.model_file import Bundle, array, expect, unusable
from elman.runtime.serialize import Arrays
from elman.runtime.stack import Stack, list_names

_PREFIX = "decoder."


def decoder_parts(decoder: Decoder) -> tuple[Stack, dict[str, Stack], Arrays]:
    """The first layer with the embedding, the layers above it by name, and the other weights."""
    first, *others = (to_layers(block.backbone) for block in decoder.blocks)
    stacks = {f"{_PREFIX}{at}": Stack(layers) for at, layers in enumerate(others, 1)}
    arrays = {_PREFIX + name: to_array(weight) for name, weight in _other_weights(decoder).items()}
    return Stack(first, to_array(decoder.head.weight)), stacks, arrays


def decoder_stacks(bundle: Bundle) -> list[Stack]:
    stacks = [bundle.stack]
    while above := bundle.stacks.get(f"{_PREFIX}{len(stacks)}"):
        stacks.append(above)
    return stacks


def restore_decoder(bundle: Bundle, memory_size: int, condition: str) -> Decoder:
    stacks, table, width = decoder_stacks(bundle), bundle.stack.embedding, bundle.stack.input_size
    if table is None or condition not in CONDITIONS:
        raise unusable(bundle, f"its decoder needs a embedding, and one of {', '.join(CONDITIONS)}")
    expect(
        bundle,
        all(stack.input_size == width and stack.causal for stack in stacks),
        "its decoder's layers must be equally wide, and read forwards",
    )

    # The matrices are checked before any is made, so that a small file cannot claim a vast network.
    array(bundle, f"{_PREFIX}start.weight", width, memory_size)
    for at, stack in enumerate(stacks):
        own, read = stack.output_size, memory_size * (condition == "attend")
        array(bundle, f"{_PREFIX}blocks.{at}.mix.weight", width, own + read)
        if read:
            array(bundle, f"{_PREFIX}blocks.{at}.attention.query.weight", own, own)
            array(bundle, f"{_PREFIX}blocks.{at}.attention.key.weight", own, read)
    with torch.random.fork_rng([]):
        backbones = [Chain(stack.layers) for stack in stacks]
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
