"""What a model's exports give for one sequence [T, ...], from an empty state."""

import numpy as np
from c_models import Compiled


def run_onnx(model, x, folder):
    import onnxruntime

    model.export(folder / "net.onnx")
    session = onnxruntime.InferenceSession(folder / "net.onnx")
    empty = {
        one.name: np.zeros([n if isinstance(n, int) else 1 for n in one.shape], np.float32)
        for one in session.get_inputs()
        if "float" in one.type
    }
    lengths = {one.name: np.array([len(x)]) for one in session.get_inputs() if one.name not in empty}
    return session.run(["y"], empty | lengths | {"x": x[None]})[0][0]


def run_c(model, x, folder):
    return Compiled(model, folder).run(np.ascontiguousarray(x)[None])[0]
