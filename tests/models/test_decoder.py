from itertools import product

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import elman
from elman.data.ragged import Ragged
from elman.models.attention import Attention, Memory
from elman.models.config import BackboneConfig, find_cell
from elman.models.decoder import Decoder
from elman.models.decoder_file import decoder_parts, restore_decoder
from elman.nn import Recurrent
from elman.runtime.model_file import Bundle
from elman.runtime.search import Beam

END = 1
KINDS = [
    ("lstm", "attend"),
    ("lstm", "step"),
    ("lstm", "init"),
    ("transformer", "attend"),
    ("feedforward", "step"),
]


def built(cell, condition):
    torch.manual_seed(0)
    return Decoder.build(find_cell(cell), np.ones(4, int), 12, BackboneConfig(8, 2), condition).eval()


def memory_of(lengths):
    values = torch.randn(len(lengths), max(lengths), 12, generator=torch.Generator().manual_seed(1))
    return Memory(values, torch.tensor(lengths), values[:, 0])


def test_attention_is_torchs():
    attention, memory, y = Attention(8, 12, 2), memory_of([5, 2]), torch.randn(2, 3, 8)
    read, weights = attention(y, attention.project(memory))
    for row, length in enumerate(memory.lengths):
        values = memory.values[row, :length]
        parts = attention.query(y[row]), attention.key(values), values
        wanted = scaled_dot_product_attention(
            *(part.unflatten(-1, (2, -1)).transpose(0, 1) for part in parts), scale=1 / 4
        )
        torch.testing.assert_close(read[row], wanted.transpose(0, 1).flatten(1))
    assert not weights[1, ..., 2:].any()


@pytest.mark.parametrize(("cell", "condition"), KINDS)
def test_searching_step_by_step_finds_what_teacher_forcing_ranks_best(cell, condition):
    decoder, memory = built(cell, condition), memory_of([5, 2, 3])
    every = [list(one) for n in (1, 2, 3) for one in product((2, 3), repeat=n)]
    targets = Ragged.of([*one, END] for one in every)
    for row, found in enumerate(decoder.search(memory, Beam(64, 5, 0), np.full(3, 4), END)):
        length = memory.lengths[row]
        alone = Memory(memory.values[row, None, :length], length[None], memory.summary[row, None])
        nats = decoder.teacher_forced(alone, targets, np.zeros(len(every), int))[0]
        assert [one.tokens for one in found] == [every[at] for at in nats.argsort()[:5]]
        np.testing.assert_allclose([-one.log_probability for one in found], np.sort(nats)[:5], rtol=1e-4)


def test_teacher_forced_figures_are_the_heads():
    decoder, memory, targets = (
        built("lstm", "attend"),
        memory_of([5, 2]),
        Ragged.of([[2, 3, 3, END], [3, END]]),
    )
    scores, wanted = decoder.head(decoder(memory, targets)[0]), torch.tensor(targets.values).long()
    nats, right = decoder.teacher_forced(memory, targets)
    loss = torch.nn.functional.cross_entropy(scores, wanted, reduction="sum").item()
    assert [nats.sum(), decoder.total_loss(memory, targets).item()] == pytest.approx([loss, loss], rel=1e-5)
    assert right.tolist() == [part.sum() for part in (scores.argmax(-1) == wanted).split([4, 2])]


def test_each_layer_trains_in_one_call_of_the_compiled_loop():
    decoder, calls = built("lstm", "attend").train(), []
    for module in decoder.modules():
        if isinstance(module, Recurrent):
            module.register_forward_hook(lambda _, given, got: calls.append(given[0].shape[1]))
    with elman.backend("compiled"):  # raises where it would fall back
        decoder.total_loss(memory_of([5, 2]), Ragged.of([[2, 3, 3, 2, END], [END]])).backward()
    assert calls == [5, 5]
    assert all(weight.grad.any() for weight in decoder.parameters())


@pytest.mark.parametrize(("cell", "condition"), KINDS)
def test_a_restored_decoder_is_the_same(cell, condition):
    decoder, memory, targets = built(cell, condition), memory_of([5, 2]), Ragged.of([[2, 3, END], [3, END]])
    for weight in decoder.parameters():
        weight.data += torch.randn_like(weight) / 10
    main, networks, arrays = decoder_parts(decoder)
    restored = restore_decoder(Bundle("translate", main, arrays=arrays, networks=networks), 12, condition)
    np.testing.assert_allclose(
        restored.teacher_forced(memory, targets), decoder.teacher_forced(memory, targets), rtol=1e-5
    )
