"""The model that `--init` names, and its weights in a new network."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from elman.compiler.trace import Cell
from elman.errors import ElmanError
from elman.models.classifier import Classifier
from elman.models.config import BackboneConfig, BaselineBackbone, Core, find_cell
from elman.models.encoder import Encoder
from elman.models.restore import LayerList
from elman.runtime.model_file import read
from elman.runtime.network import Layer
from elman.tasks.classify.options import ClassifyOptions
from elman.tasks.classify.saved import SavedClassifier
from elman.tasks.model import Model


class Pretrained:
    """The other options must agree with it."""

    def __init__(self, options: ClassifyOptions) -> None:
        init = options.init
        self.name = "the model" if isinstance(init, Model) else str(init)
        bundle = init.bundle if isinstance(init, Model) else read(init)
        if bundle.task != "classify":
            raise ElmanError(f"--init needs a classify model, but {self.name} is a {bundle.task} model.")
        self.saved = saved = SavedClassifier.of(bundle)
        network = saved.network
        self._backbones = [
            one for one in network.layers if not isinstance(one, Layer) or one.steps[0].hidden_size
        ]
        if not self._backbones:
            raise self._misfit()
        facts, self.cell = network.backbone_facts(), self._find_cell()
        self.shape = BackboneConfig(facts["hidden"], facts["layers"])
        pairs = {
            "cell": (options.cell and find_cell(options.cell).name, self.cell.name),
            "hidden": (options.hidden, self.shape.hidden),
            "layers": (options.layers, self.shape.layers),
            "tokens": (options.tokens, getattr(saved.features, "tokens", None)),
            "ensemble": (options.ensemble, saved.recipe.members),
            "causal": (options.causal or None, network.causal),
        }
        for name, (given, has) in pairs.items():
            if given is not None and given != has:
                raise ElmanError(
                    f"--{name} conflicts with --init: {self.name} has {name}={has}. "
                    "Leave the option out, or train a new model."
                )

    def load(self, members: list[Classifier], classes: list[str]) -> None:
        """A new piece starts at zero, so that it changes no answer, and a new class as the mean of the others."""
        saved, backbones = self.saved, iter(self._backbones)
        weights = {name: array for step in saved.network.steps() for name, array in step.weights.items()}
        kept = [classes.index(name) for name in saved.classes if name in classes]
        sources = [at for at, name in enumerate(saved.classes) if name in classes]
        try:
            for at, member in enumerate(members):
                for name, linear in member.named_modules(prefix=f"members.{at}"):
                    if (
                        linear is member.head
                        or linear is member.conv
                        or _is_projection(linear, member.backbone)
                    ):
                        for part, weight in linear.named_parameters(prefix=name):
                            values = torch.tensor(weights[re.sub(r"\W", "_", part)])
                            values = values.view(-1, *weight.shape[1:])
                            if linear is member.head:
                                weight.data[:] = values.mean(0)
                                weight.data[kept] = values[sources]
                            else:
                                weight.data.copy_(values)
                for layer in member.backbone.layers:
                    if not isinstance(layer, nn.Linear):
                        layer.load_state_dict(
                            LayerList([replace(next(backbones), reads=(1,))]).layers[0].state_dict()
                        )
                if member.pieces is not None and saved.embedding is not None:
                    table = np.hsplit(saved.embedding, len(members))[at]
                    member.pieces.weight.data.zero_()[: len(table)] = torch.tensor(table)
        except (KeyError, RuntimeError, StopIteration, ValueError, IndexError) as error:
            raise self._misfit() from error

    def _find_cell(self) -> Core:
        network = self.saved.network
        if network.baselines:
            return BaselineBackbone.of(network.baselines[0].design)
        graphs = {step.input_size: step.graph for step in network.cells}  # a saved cell has one for each size
        return Cell.of(network.cells[0].name, *graphs.values())

    def _misfit(self) -> ElmanError:
        return ElmanError(
            f"The network of {self.name} is not one that `elman train classify` builds. Train a new model."
        )


def _is_projection(module: nn.Module, encoder: Encoder) -> bool:
    return isinstance(module, nn.Linear) and any(module is layer for layer in encoder.layers)
