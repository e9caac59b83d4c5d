"""Replays launches as CUDA graphs. A graph holds addresses, so all of a stream's graphs work in one fixed arena."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import torch

_SMALLEST = 32 << 20  # floats
_KEPT_GRAPHS = 256
_KEPT_ARENAS = 8


class Arena:
    """Scratch memory whose contents last for one call."""

    def __init__(self, floats: int, device: torch.device, graphed: bool) -> None:
        with torch.inference_mode(False):  # it outlives the mode
            self.floats = torch.empty(floats, dtype=torch.float32, device=device)
        self._graphs: OrderedDict[Hashable, torch.cuda.CUDAGraph | None] = OrderedDict()
        self._capture = (torch.cuda.Stream(device), torch.cuda.graph_pool_handle()) if graphed else None
        self._first: torch.cuda.CUDAGraph | None = None

    def run(self, key: Hashable, launches: Callable[[], None]) -> None:
        """Do `launches`, which touch only the arena and are the same for the same key.

        The first time compiles the kernels, and a shape that never comes again is not worth a capture.
        """
        graph = self._graphs.get(key)
        if graph is not None:
            graph.replay()
        else:
            launches()
            graph = self._record(launches) if key in self._graphs else None
        self._graphs[key] = graph
        self._graphs.move_to_end(key)
        if len(self._graphs) > _KEPT_GRAPHS:
            self._graphs.popitem(last=False)

    def _record(self, launches: Callable[[], None]) -> torch.cuda.CUDAGraph | None:
        if self._capture is None:
            return None
        # Not `torch.cuda.graph`, which waits for the device and empties the allocator's cache.
        (stream, pool), graph = self._capture, torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            with torch.inference_mode(False):  # it makes tensors that every later capture changes
                graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                launches()
            finally:
                graph.capture_end()
        self._first = self._first or graph  # the pool, and cuBLAS's workspace in it, ends with its last graph
        return graph


_arenas: OrderedDict[torch.cuda.Stream, Arena] = OrderedDict()
_lock = threading.Lock()


@contextmanager
def arena(floats: int, device: torch.device) -> Iterator[Arena]:
    """The current stream's arena, for this thread alone."""
    if device.type != "cuda" or torch.cuda.is_current_stream_capturing():
        yield Arena(floats, device, graphed=False)  # the launches join the caller's own graph
        return
    with _lock:
        stream = torch.cuda.current_stream(device)
        found = _arenas.pop(stream, None)
        if found is None or len(found.floats) < floats:
            found = Arena(max(_SMALLEST, floats + floats // 4), device, graphed=True)
        _arenas[stream] = found
        if len(_arenas) > _KEPT_ARENAS:
            _arenas.popitem(last=False)
        yield found
