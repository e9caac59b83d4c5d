from elman.runtime.inputs import TextEncoder
from elman.runtime.stream import Stream


class TextStream(Stream):
    def __init__(self, stream, vocabulary):
        super().__init__(stream._engine, TextEncoder(vocabulary), *stream._axes)


TextStreams = TextStream
