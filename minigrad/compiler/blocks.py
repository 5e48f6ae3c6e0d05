"""A block of memory during a recording. Values never change, so a write gives it a new value."""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np

from minigrad.compiler.ir import Graph, Value
from minigrad.compiler.layouts import Layout, dense, strided


class Block:
    """Its contents are `pieces`, which don't overlap, written over `under`."""

    __slots__ = (
        "__weakref__",
        "base",
        "device",
        "graph",
        "outside",
        "pieces",
        "taken",
        "trace",
        "under",
    )

    def __init__(self, trace: Any, value: Value, device: str, outside: Any = None) -> None:
        self.trace, self.under, self.device = trace, value, device
        self.graph: Graph = trace.graph
        self.outside = outside  # the real array that it stands for, if there is one
        self.base = outside  # its real memory: for the others, only once the trace has stopped
        self.pieces: dict[Layout, Value] = {}
        self.taken: Any = None  # which elements the pieces cover
        trace.made.append(weakref.ref(self))

    @property
    def value(self) -> Value:
        """All of it."""
        if self.pieces:
            covered = sum(piece.size for piece in self.pieces.values()) == self.under.size
            self._replace(
                self.graph.join(self.under.shape, self.pieces, None if covered else self.under)
            )
        return self.under

    def _replace(self, value: Value) -> None:
        self.under, self.pieces, self.taken = value, {}, None

    def _touches_a_piece(self, layout: Layout) -> bool:
        return bool(self.pieces) and bool(strided(self.taken, layout).any())

    def read(self, layout: Layout) -> Value:
        if not self.pieces:
            return self.graph.view(self.under, layout)
        if found := self.graph.within(self.pieces, layout):
            return found
        return self.graph.view(self.value if self._touches_a_piece(layout) else self.under, layout)

    def write(self, layout: Layout, value: Value) -> None:
        """`value` has the layout's shape, and the block's dtype."""
        if layout == dense(layout.shape) and math.prod(layout.shape) == self.under.size:
            return self._replace(self.graph.reshape(value, self.under.shape))
        if layout not in self.pieces:
            if self._touches_a_piece(layout):
                self._replace(self.value)
            if self.taken is None:
                self.taken = np.zeros(self.under.size, bool)
            strided(self.taken, layout)[...] = True
        self.pieces[layout] = value
