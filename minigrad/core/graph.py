"""The computation graph: a node for each op that the forward pass ran."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from minigrad.backend import Array

clock = itertools.count()  # numbers the nodes as they are made, so each is later than its parents


class GraphError(RuntimeError):
    """The gradient asked for would be wrong, or can't be had."""


class Freed(NamedTuple):
    """What is left of a large constant after the backward pass."""

    shape: tuple[int, ...]
    dtype: Any


class Node:
    """One call of an op: out = op(*args, **kwargs), on raw arrays.

    `parents[i]` is where `args[i]` came from: a Node, a leaf Tensor that needs a gradient or has
    a name, or None for a constant or an option. `scope` lists the modules that the call was made
    inside, outermost first, as (module, time of that module's call).
    """

    requires_grad = True
    name: str | None = None
    watcher: Any = None  # a weak reference to the tensor, after retain_grad()
    vjp: Callable | None = None  # a fused op's kernel leaves its backward function here

    def __init__(
        self, op: Any, args: list, kwargs: dict, parents: list, out: Array, scope: tuple
    ) -> None:
        self.op, self.args, self.kwargs, self.parents = op, args, kwargs, parents
        self.out = out  # None once backward() has freed the values
        self.shape: tuple[int, ...] = out.shape
        self.dtype = out.dtype
        self.order = next(clock)
        self.scope = scope

    def free(self) -> None:
        """Drop the values. Options and small constants stay, for drawing."""
        self.out = self.vjp = None
        for i, (arg, parent) in enumerate(zip(self.args, self.parents, strict=True)):
            if parent is not None:
                self.args[i] = None
            elif getattr(arg, "size", 0) > 256:
                self.args[i] = Freed(arg.shape, arg.dtype)


def walk(root: Any) -> Iterator[Any]:
    """Each node and leaf that `root` depends on, once, starting with `root`."""
    seen, waiting = {root}, [root]
    while waiting:
        vertex = waiting.pop()
        yield vertex
        if isinstance(vertex, Node):
            for parent in vertex.parents:
                if parent is not None and parent not in seen:
                    seen.add(parent)
                    waiting.append(parent)


def topological_order(root: Any) -> list[Node]:
    """The nodes behind `root`, each after its parents: simply the order in which they ran."""
    nodes = [vertex for vertex in walk(root) if isinstance(vertex, Node)]
    return sorted(nodes, key=lambda node: node.order)
