"""ONNX export starts in `exporter`, and import in `importer`."""

from importlib.util import find_spec

from elman.errors import ElmanError

if not (find_spec("onnx") and find_spec("onnxruntime")):
    raise ElmanError('ONNX files need the onnx and onnxruntime packages. Run: pip install "elman[onnx]"')
