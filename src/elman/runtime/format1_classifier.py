"""Format 1 held a classifier as a backbone and a head, and left the scaling and the pooling to the task."""

from __future__ import annotations

from dataclasses import replace

from elman.compiler.graph import Builder
from elman.data.features import CLIP, SeriesFeatures
from elman.runtime.model_file import Bundle, expect, network, setting
from elman.runtime.network import AnyLayer, Layer, Network, Step, activated
from elman.runtime.symbolic.running import counter, pooling


def joined(bundle: Bundle) -> Bundle:
    """With one network, which gives the probabilities."""
    backbone, H = bundle.network, bundle.network.output_size
    classes = setting(bundle, "classes", list[str])
    steps = [*network(bundle, "head", rows=2 * H, gives=len(classes)).steps()]
    weights = steps[0].weights if len(steps) == 1 else {}
    expect(bundle, weights.keys() == {"weight", "bias"}, "its head is not one linear layer")
    layers, frame = list[AnyLayer](backbone.layers), 1
    if "pieces" not in bundle.settings:
        features = setting(bundle, "channels", SeriesFeatures)
        expect(bundle, features.is_valid(), "each channel needs a mean and a scale above zero")
        network(bundle, "main", rows=features.width)
        layers, frame = [_scaler(features), *layers], features.segment
    running = {"sum": pooling("sum", H), "max": pooling("max", H), "count": counter(H)}
    layers += [
        Layer((Step(name, graph, {}),), (back,)) for back, (name, graph) in enumerate(running.items(), 1)
    ]

    builder, named = Builder(), {f"members_0_head_{name}": array for name, array in weights.items()}
    x = builder.leaf("input", "x", (2 * H + 1,))
    weight, bias = (builder.leaf("weight", name, named[name].shape) for name in sorted(named, reverse=True))
    y = activated(weight @ builder.concat([x[:H] / x[2 * H :], x[H : 2 * H]]) + bias, "softmax")
    head = Layer((Step("linear", builder.finish({}, {"y": y}), named),), (3, 2, 1))
    return replace(
        bundle, network=Network((*layers, head), backbone.embedding, (y.size,), frame), networks={}
    )


def _scaler(features: SeriesFeatures) -> Layer:
    builder, weights = Builder(), dict(zip(("shift", "factor"), features.scaler(), strict=True))
    shift, factor = (builder.leaf("weight", name, (features.width,)) for name in weights)
    y = (builder.leaf("input", "x", (features.width,)) - shift) * factor
    y = builder.add("minimum", builder.add("maximum", y, -CLIP), CLIP)
    return Layer((Step("element-wise", builder.finish({}, {"y": y}), weights, constants=(*weights,)),))
