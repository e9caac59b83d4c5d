"""A classifier as its model file holds it, run without torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from elman.compiler.graph import Builder, Value
from elman.compiler.rewrite import again
from elman.data.examples import TARGETS, ExampleReader, Examples
from elman.data.features import Features, SeriesFeatures, SoundFeatures, TextFeatures, TextVectors
from elman.data.labels import typed_labels
from elman.data.options import ReadOptions
from elman.data.ragged import by_length
from elman.data.tables import Schema
from elman.errors import ElmanError, OptionError
from elman.models.running import runtime_for
from elman.runtime import Runtime
from elman.runtime.inputs import padded
from elman.runtime.model_file import Bundle, array, expect, network, setting
from elman.runtime.network import Array, Layer, Network, Step
from elman.tasks.classify.baseline import Linear
from elman.tasks.classify.scores import class_scores, label_scores, number_scores

_SERIES_LAYOUTS = ("long", "wide", "lists", "file")
_STEPS = 2048  # in a batch: an ensemble has a few thousand values at each
_KINDS: dict[str, Any] = {"pieces": TextFeatures, "channels": SeriesFeatures, "sound": SoundFeatures}


@dataclass(frozen=True)
class Recipe:
    """How it was made. The defaults are those of format 1."""

    target: str = "class"  # one of TARGETS
    label_type: str = "str"
    members: int = 1
    shortcut: bool = False
    balanced: bool = False
    mean: float = 0.0  # of a number, in training
    scale: float = 1.0


@dataclass(frozen=True, eq=False)
class SavedClassifier:
    network: Network  # from `rows` to the probabilities, or to the number
    embedding: Array | None  # of a text's pieces
    features: Features
    classes: list[str]  # or the number's name
    schema: Schema | None  # if it was trained on a table
    recipe: Recipe

    @classmethod
    def of(cls, bundle: Bundle) -> SavedClassifier:
        classes, schema = setting(bundle, "classes", list[str]), setting(bundle, "columns", Schema | None)
        recipe = setting(bundle, "classifier", Recipe | None) or Recipe()
        kind = next((name for name in _KINDS if name in bundle.settings), "channels")
        features = setting(bundle, kind, _KINDS[kind], any_text=True)
        expect(bundle, features.is_valid(), f"its setting {kind} does not describe an input")
        embedding = None
        if isinstance(features, TextFeatures):
            embedding = array(bundle, "embedding", len(features.pieces), None).astype(np.float32, copy=False)
        expect(bundle, len(set(classes)) == len(classes), "a class comes twice")
        expect(
            bundle,
            schema is None
            or (
                schema.layout in (_SERIES_LAYOUTS if embedding is None else ("text",))
                and schema.is_sound()
                and schema.inputs
                and (schema.id or schema.layout != "long")
                and (
                    schema.layout not in ("long", "file")
                    or len(schema.features(schema.inputs)) == features.channels
                )
            ),
            "its columns do not fit what it reads",
        )
        rows = features.channels if embedding is None else embedding.shape[1]
        found = network(bundle, "main", rows=rows, gives=len(classes))
        expect(bundle, found.pooled and found.frame == features.segment, "its network is no classifier's")
        expect(
            bundle,
            recipe.target in TARGETS
            and (recipe.target == "number") == (bundle.task == "regress")
            and 1 <= recipe.members <= len(found.layers)
            and recipe.scale > 0,
            "its setting classifier is out of range",
        )
        return cls(found, embedding, features, classes, schema, recipe)

    def bundle(self, training: dict[str, Any]) -> Bundle:
        kind = next(name for name, one in _KINDS.items() if isinstance(self.features, one))
        settings = {
            "classes": self.classes,
            "columns": self.schema and asdict(self.schema),
            kind: {name: getattr(self.features, name) for name in self.features.__match_args__},
            "classifier": asdict(self.recipe),
            "training": training,
        }
        arrays = {} if self.embedding is None else {"embedding": self.embedding}
        task = "regress" if self.recipe.target == "number" else "classify"
        return Bundle(task, self.network, None, settings, arrays)

    def read(self, data: Any, options: ReadOptions, labelled: bool = True) -> Examples:
        """Data of the kind that the model was trained on."""
        if options.resample is not None:
            raise OptionError("--resample does not apply to a classify model.")
        channels, rate = self.features.channels, getattr(self.features, "rate", None)
        reader = ExampleReader(
            options, schema=self.schema, classes=self.classes, rate=rate, target=self.recipe.target
        )
        examples = reader.labelled(data) if labelled else reader.unlabelled(data, channels)
        examples.check_like(channels, "the data")
        return examples

    def rows(self, example: Any) -> np.ndarray:
        """[T, D]: what the network reads."""
        if isinstance(self.features, TextFeatures):
            return self.vectors(self.features.units(example))
        return self.features.rows(example)

    @cached_property
    def vectors(self) -> TextVectors:
        assert isinstance(self.features, TextFeatures)
        assert self.embedding is not None
        return TextVectors(self.features, self.embedding)

    @cached_property
    def labels(self) -> tuple[Any, ...]:
        """The classes, in the type that training was given."""
        return tuple(typed_labels(self.classes, self.recipe.label_type))

    def run(self, inputs: Sequence[Any], runtime: Runtime) -> Array:
        """[examples, outputs]. `runtime` is the network's, or that of its `embedder`."""
        if len(inputs) == 1:
            return runtime.run(self.rows(inputs[0])[None])
        outputs = np.empty((len(inputs), runtime.network.output_size), np.float32)
        if isinstance(self.features, TextFeatures):
            assert self.embedding is not None
            steps = self.features.encode(inputs)
            for rows in steps.sequences.groups(_STEPS):
                group = steps.take(rows)
                outputs[rows] = runtime.run(group.vectors(self.embedding), group.sequences.lengths)
        else:
            for rows in by_length(np.array(list(map(len, inputs))), _STEPS * self.features.segment):
                outputs[rows] = runtime.run(*padded([self.rows(inputs[row]) for row in rows]))
        return outputs

    @cached_property
    def embedder(self) -> Runtime:
        """The network up to what its heads read."""
        *layers, last = self.network.layers
        if not isinstance(last, Layer) or last.has_state or not last.steps[0].graph.matrices:
            raise ElmanError("This model ends in no linear layer, so it has no embedding to give.")
        (step,), builder, values = last.steps, Builder(), dict[int, Value]()
        nodes, varying = step.graph.nodes, step.graph.varying
        read = [at for node in nodes if node.op == "matmul" for at in node.args if at in varying]
        for at in sorted(step.graph.sources(read)):
            values[at] = again(builder, nodes[at], values)
        graph = builder.finish({}, {"y": builder.concat(values[at].reshape(-1) for at in read)})
        cut = Step(step.name, graph, {name: step.weights[name] for name in graph.shapes})
        return runtime_for(
            replace(
                self.network, layers=(*layers, Layer((cut,), last.reads)), output_shape=(cut.output_size,)
            )
        )

    def score(self, examples: Examples, baseline: Linear | None, runtime: Runtime) -> dict[str, Any]:
        target, classes = self.recipe.target, self.classes
        if target != "number":
            classes = [*classes, *sorted(examples.classes() - set(classes))]
        wanted, outputs = examples.wanted(classes), self.run(examples.inputs, runtime)
        guessed = baseline.predict(examples.inputs, self.features) if baseline else None
        if target == "number":
            figures = number_scores(wanted, outputs, guessed, self.recipe.scale)
        else:
            figures = (class_scores if target == "class" else label_scores)(wanted, outputs, guessed, classes)
        figures["baseline"] |= {"name": baseline.name} if baseline else {}
        unit = {TextFeatures: "texts", SeriesFeatures: "series", SoundFeatures: "clips"}[type(self.features)]
        return figures | {"count": len(examples), "unit": unit}
