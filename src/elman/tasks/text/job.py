"""Trains a text model, or fine-tunes one."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elman.data.text import read_in_pieces
from elman.data.tokenizers import Selection
from elman.data.vocabulary import UNKNOWN, Vocabulary, whole_blocks
from elman.errors import ElmanError
from elman.models.backbone import State
from elman.models.config import BackboneConfig, find_cell
from elman.models.head import SampledLoss
from elman.models.language import LanguageModel, LanguageModels, Noise, Tokens
from elman.models.restore import rebuilt
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle, read
from elman.runtime.network import AnyLayer, Array, Layer, Network, linear
from elman.runtime.search import Sampler, Scores
from elman.tasks.overlap import DataRecord, with_training_data
from elman.tasks.text.baseline import NGram
from elman.tasks.text.corpus import Corpus, Text, TokenFile, hide_rare
from elman.tasks.text.model import score
from elman.tasks.text.options import TextOptions
from elman.tasks.text.recipe import CHARACTERS, WORDS, TextWorkload, choose, fit_batch
from elman.training.batches import scoring_places, training_window
from elman.training.device import allow_bfloat16, find_device, time_step, usual_batch
from elman.training.measured import resuming_format_1
from elman.training.ranks import ranks
from elman.wording import counted

_MIN_TOKENS = 10
_VALIDATION_WINDOW = 128
_CARRIED_TOKENS = 2048  # then the state is emptied, so that the model learns to start from nothing too


class Pretrained:
    """The model that `--init` names. The other options must agree with it."""

    def __init__(self, options: TextOptions) -> None:
        self.path = options.init or ""
        bundle = read(self.path)
        if bundle.task != "text":
            raise ElmanError(f"--init needs a text model, but {self.path} is a {bundle.task} model.")
        self.network, self.vocabulary = bundle.network, Vocabulary.saved(bundle.vocabulary, bundle.settings)
        *self.layers, head = self.network.layers
        if not self.layers or (found := _linear_weights(head)) is None:
            raise ElmanError(
                f"--init needs a model that ends in a plain linear layer, and {self.path} does not."
            )
        self.head, self.fingerprints = found, DataRecord.of(bundle).fingerprints
        _, self.cell, self.shape = rebuilt(self.layers)
        self._check(options)

    def _check(self, options: TextOptions) -> None:
        cell = options.cell and find_cell(options.cell)
        pairs = {
            "cell": (cell and cell.name, self.cell.name),
            "hidden": (options.hidden, self.shape.hidden),
            "layers": (options.layers, self.shape.layers),
            "tokens": (options.tokens, self.vocabulary.tokenizer.settings["tokens"]),
            "positions": (options.positions, getattr(self.cell, "positions", None)),
            # A cell has none of its own, and is trained on any.
            "window": (options.window, getattr(self.cell, "window", options.window)),
        }
        for name, (given, has) in pairs.items():
            if given is not None and given != has:
                raise self._conflict(f"--{name} {given}", f"has --{name} {has}")
        if options.tie is not None and options.tie != self.network.tied:
            raise self._conflict(*(("--tie", "is not tied") if options.tie else ("--no-tie", "is tied")))
        if options.vocab and options.vocab < len(self.vocabulary):
            raise self._conflict(f"--vocab {options.vocab}", f"has {len(self.vocabulary):,} tokens already")

    def _conflict(self, flag: str, fact: str) -> ElmanError:
        return ElmanError(
            f"{flag} conflicts with --init: {self.path} {fact}. Leave the option out, or train a new model."
        )


def _linear_weights(head: AnyLayer) -> tuple[Array, Array] | None:
    """The matrix and the bias of a head that is a linear layer and a log-softmax."""
    weights = sorted(head.steps[0].weights.values(), key=np.ndim) if isinstance(head, Layer) else []
    shapes = [(head.output_size,), (head.output_size, head.input_size)]
    if head.has_state or head.reads != (1,) or [weight.shape for weight in weights] != shapes:
        return None
    x, (bias, matrix) = np.random.default_rng(0).standard_normal((1, 2, head.input_size)), weights
    found, plain = (Runtime(Network((one,))).run(x) for one in (head, linear(matrix, bias, "log_softmax")))
    return (matrix, bias) if np.allclose(found, plain, 1e-3, 1e-3) else None


class FineTunedModels(LanguageModels):
    """The pretrained model, with a row for each new token, under any regularisation."""

    def __init__(self, pretrained: Pretrained, counts: Tokens, device: torch.device) -> None:
        super().__init__(pretrained.cell, counts, device, pretrained.network.tied)
        self.pretrained = pretrained

    def build(self, shape: BackboneConfig, noise: Noise = Noise()) -> LanguageModel:  # noqa: B008 (it is frozen)
        network, (weights, bias) = self.pretrained.network, self.pretrained.head
        backbone = rebuilt(self.pretrained.layers, shape.dropout, shape.weight_drop)[0]
        model = LanguageModel(self.counts, network.input_size, backbone, shape.dropout, noise, self.tied)
        for weight, saved in (
            (model.table, network.embedding),
            (model.head.weight, weights),
            (model.head.bias, bias),
        ):
            # A token that scores the mean of the others is less likely than 1 / V, so it upsets nothing.
            assert saved is not None
            weight.data[:] = torch.tensor(np.mean(saved, axis=0))
            weight.data[: len(saved)] = torch.tensor(saved)
        return model.to(self.device)


def read_corpus(
    data: Any, options: TextOptions, known: Vocabulary | None
) -> tuple[Corpus, TokenFile, TokenFile]:
    """The split text, and the tokens of its parts in the training part's vocabulary, which extends `known`."""
    kind = str(known.tokenizer.settings["tokens"] if known else options.tokens)
    text = Text(read_in_pieces(data, options.encoding))
    held_out = None if options.valid is None else Text(read_in_pieces(options.valid, options.encoding))
    selection = Selection(options.vocab, format_1=resuming_format_1())
    corpus = Corpus(text, kind, held_out, options.valid_fraction, selection.format_1)
    blocks = whole_blocks(corpus.train(), corpus.tokenizer)
    vocabulary = known.grown(blocks, selection) if known else Vocabulary.learn(blocks, kind, selection)
    train = TokenFile(corpus.train(), vocabulary)
    valid = TokenFile(corpus.valid.blocks(), vocabulary, "The validation text")
    if len(train) < _MIN_TOKENS or len(valid) < 2 or len(vocabulary) < 2:
        raise ElmanError(
            f"Training needs at least {_MIN_TOKENS} {vocabulary.tokenizer.unit}s and validation 2, but they "
            f"have {len(train):,} and {len(valid):,}. Give more text, or see --valid and --valid-fraction."
        )
    return corpus, train, valid


class TextJob:
    """Truncated backpropagation through time, with the state carried from each window into the next."""

    def __init__(self, data: Any, options: TextOptions, deadline: float) -> None:
        allow_bfloat16()
        self.options = options
        self.pretrained = pretrained = None if options.init is None else Pretrained(options)
        device = find_device(options.device)
        self.corpus, self.train, self.valid = read_corpus(
            data, options, pretrained.vocabulary if pretrained else None
        )
        self.vocabulary = self.train.vocabulary
        kind = self.vocabulary.tokenizer.settings["tokens"]
        rule = CHARACTERS if kind == "char" else WORDS

        self.rare = self.train.rare
        already_known = len(pretrained.vocabulary) if pretrained else UNKNOWN + 1
        self.rare[:already_known] = False
        counts = self.train.counts.copy()
        counts[UNKNOWN] += self.rare.sum() // 2
        self.baseline = NGram.of_text(self.train, options.seed)
        self.fingerprints = (pretrained.fingerprints if pretrained else {}) | self.corpus.fingerprints()

        self.models: LanguageModels
        if pretrained:
            self.models = FineTunedModels(pretrained, counts, device)
            options = replace(options, hidden=pretrained.shape.hidden, layers=pretrained.shape.layers)
        else:
            tied = kind != "char" if options.tie is None else bool(options.tie)
            self.models = LanguageModels(options.cell or "", counts, device, tied)
        self.sampled = SampledLoss(counts, self.models.scored) if self.models.scored < len(counts) else None
        usual = max(usual_batch(device), rule.least_batch * ranks().count)
        self.batch, self.window = fit_batch(len(self.train), options.batch, options.window, usual)

        def step_seconds(shape: BackboneConfig) -> float:
            self.network = self.models.build(shape)
            return time_step(lambda: self.loss(0, None)[0], device)

        work = TextWorkload(
            len(self.train),
            len(self.valid),
            self.vocabulary.tokenizer.unit + "s",
            self.batch,
            self.window,
            self.models.weights,
            step_seconds,
            rule,
            self.models.cell,
            unscored=len(counts) - self.models.scored,
            fine_tuning=pretrained is not None,
        )
        self.recipe = recipe = choose(work, options, deadline)
        self.plan = replace(recipe.plan, average=options.average or 0.0)
        self.shape = replace(recipe.shape, weight_drop=_given(options.weight_drop, recipe.shape.weight_drop))
        self.noise = Noise(recipe.input_dropout, _given(options.embedding_dropout, recipe.embedding_dropout))
        self.network = self.models.build(self.shape, self.noise)
        places = scoring_places(len(self.valid), recipe.scored_tokens)
        self.runs = [self.valid[row[0] - 1 : row[-1] + 1] for row in places]  # all but each first are scored
        self.scored = sum(len(run) - 1 for run in self.runs)

    def describe(self) -> list[str]:
        shape, parameters = self.shape, sum(weight.numel() for weight in self.network.parameters())
        lines = [
            f"Read {len(self.train):,} {self.plan.unit} ({np.count_nonzero(self.train.counts):,} different) "
            f"to train on and {len(self.valid):,} to validate on."
        ]
        if self.corpus.copied:
            lines.append(
                f"{self.corpus.copied:,} characters repeat the validation text, and are left out too."
            )
        if self.corpus.overlap > 0.01:
            lines.append(
                f"{self.corpus.overlap:.0%} of the validation text is trained on too, which flatters its scores."
            )
        if self.train.unseen:
            lines.append(
                f"The vocabulary is full at {len(self.vocabulary):,} (see --vocab), "
                f"so {self.train.unseen:,} of them are read as unknown."
            )
        if self.scored < len(self.valid) - 1:
            lines.append(f"To save time, validation scores {self.scored:,} of its {self.plan.unit}.")
        if self.options.weight_drop and not getattr(self.network.backbone, "weight_drop", 0):
            lines.append(f"--weight-drop does nothing: {self.models.cell.name} has no recurrent matrix.")
        if self.pretrained:
            new = len(self.vocabulary) - len(self.pretrained.vocabulary)
            lines.append(
                f"Starting from {self.pretrained.path}, whose validation loss is {self._first_score():.3f}. "
                f"Its vocabulary gains {counted(new, 'token')}."
            )
        return [
            *lines,
            f"Training {self.models.cell.name}, {shape.layers} x {shape.hidden} units "
            f"({parameters:,} parameters), on {self.models.device}.",
        ]

    def loss(self, step: int, state: State | None) -> tuple[Tensor, State | None]:
        tokens = training_window(self.train, self.batch, self.window, step)
        tokens = hide_rare(tokens, self.rare, self.options.seed, step)[ranks().share(self.batch)]
        if not len(tokens):
            return torch.zeros(()), None
        afresh = step % max(4, min(_CARRIED_TOKENS, len(self.train) // self.batch) // self.window) == 0
        total, state = self.network.total_loss(
            tokens[:, :-1], tokens[:, 1:], None if afresh else state, self.sampled
        )
        return total / (self.batch * self.window), state

    def validate(self) -> float:
        tokens = np.full((len(self.runs), len(self.runs[0])), self.network.PADDING)  # [B, T + 1]
        for row, run in zip(tokens, self.runs, strict=True):
            row[: len(run)] = run
        total, state = 0.0, None
        for start in range(0, tokens.shape[1] - 1, _VALIDATION_WINDOW):
            block = tokens[:, start : start + _VALIDATION_WINDOW + 1]
            loss, state = self.network.total_loss(block[:, :-1].clip(min=0), block[:, 1:], state)
            total += loss.item()
        return total / self.scored

    def sample(self) -> str:
        state = None

        def step(token: int) -> Scores:
            nonlocal state
            scores, state = self.network.next_scores(token, state)
            return scores

        tokens = Sampler((UNKNOWN,), 0.7).sample(step, step(self.vocabulary.opening), np.random.default_rng())
        text = ""
        for piece in self.vocabulary.decode(islice(tokens, 120)):
            text += piece
            if len(text) >= 120:
                break
        return text

    def bundle(self) -> Bundle:
        firsts = np.cumsum([0, *map(len, self.runs[:-1])])
        baseline = -np.delete(self.baseline.log_probabilities(np.concatenate(self.runs)), firsts).mean()
        record = {
            "train_tokens": len(self.train),
            "valid_tokens": self.scored,
            "trained_on": round(self.corpus.overlap * self.scored),  # of those
            "batch": self.batch,
            "window": self.window,
            "dropout": self.shape.dropout,
            "weight_drop": self.shape.weight_drop,
            "embedding_dropout": self.noise.embedding,
            "average": self.plan.average,
            "sampled_softmax": self.sampled.size if self.sampled else None,
            "baseline": {"name": self.baseline.name, "valid_loss": float(baseline)},
        }
        settings = self.vocabulary.tokenizer.settings | {"training": record}
        bundle = Bundle("text", self.network.to_network(), self.vocabulary.tokens, settings)
        data = DataRecord.for_run(self.fingerprints, self.options)
        return with_training_data(bundle, data, self.corpus.seen, self.baseline)

    def judge(self, bundle: Bundle) -> dict[str, Any]:
        """What `evaluate` gives on all the validation text, for any model of the same data and options."""
        return score(bundle, self.valid, self.baseline)

    @torch.no_grad()
    def _first_score(self) -> float:
        self.network.eval()
        loss = self.validate()
        self.network.train()
        return loss


def _given(option: float | None, chosen: float) -> float:
    return chosen if option is None else option
