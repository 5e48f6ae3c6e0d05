"""Capture a run of GPU launches as a CUDA graph, which can be launched again as one."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import cupy
import numpy as np

from minigrad.backend import cublas

Array = Any
current: ContextVar[Capture | None] = ContextVar("capture", default=None)


class OtherUpload(Exception):
    """The function sent the GPU something that it had worked out on the host."""


@functools.cache
def _stream() -> Any:
    """The default stream can't be captured."""
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        cublas.handle()  # cuBLAS sets itself up now, and not in the middle of a capture
    return stream


class Capture:
    """The launches of a function of some host arrays.

    The graph holds bare addresses. So the memory that it uses is in a pool of its own, and what
    it needs from the host is put into the arrays of `feeds`.
    """

    def __init__(self, hosts: Sequence[np.ndarray]) -> None:
        self.hosts = hosts
        self.pool = cupy.cuda.MemoryPool()
        self.outside = cupy.cuda.get_allocator()
        self.feeds: list[tuple[Array, Callable[[Sequence[np.ndarray]], Any]]] = []
        self.graph: Any = None

    def record(self, function: Callable[[], Any]) -> Any:
        """Note the function's launches without running them. If it can't be done, graph is None."""
        stream, token = _stream(), current.set(self)
        with stream, cupy.cuda.using_allocator(self.pool.malloc):
            stream.begin_capture()
            try:
                result = function()
            except OtherUpload:
                return None
            finally:
                current.reset(token)
                graph = stream.end_capture()
        self.graph = graph
        return result

    def feed(
        self, shape: tuple, dtype: Any, source: Callable[[Sequence[np.ndarray]], Any]
    ) -> Array:
        """An array that is filled from `source(hosts)` before each launch."""
        # Not from our pool, where an earlier launch of the graph might use the same memory.
        with cupy.cuda.using_allocator(self.outside):
            self.feeds.append((cupy.ndarray(shape, dtype), source))
        return self.feeds[-1][0]

    def upload(self, values: Any, dtype: Any) -> Array:
        places = [i for i, host in enumerate(self.hosts) if host is values]
        if len(places) != 1:
            raise OtherUpload
        return self.feed(values.shape, dtype or values.dtype, operator.itemgetter(places[0]))

    def launch(self, hosts: Sequence[np.ndarray]) -> None:
        for array, source in self.feeds:
            array.set(np.asarray(source(hosts), array.dtype, order="C"))
        self.graph.launch()
