"""The numbers that are shown: the engine's own, from a backward pass on the copy."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from minigrad import backend
from minigrad.backend import Array
from minigrad.core import versions
from minigrad.core.backward import backpropagate
from minigrad.core.graph import GraphError, Node
from minigrad.core.indexing import dense
from minigrad.core.modes import Event, observe
from minigrad.viz.replay import Replay, privately

KEPT = 64  # elements: of a larger array, only the shape and the norm are kept


class Numbers(NamedTuple):
    """An array's shape and norm, and its values if there are few enough to show."""

    shape: tuple[int, ...]
    norm: float
    values: np.ndarray | None

    @classmethod
    def of(cls, array: Array) -> "Numbers":
        host = backend.to_host(array)
        sizes = np.abs(host, dtype=float)
        largest = float(sizes.max(initial=0))
        # Scaled first, or the square of a vanishing gradient would vanish altogether.
        scaled = 0 < largest < np.inf
        norm = largest * float(np.linalg.norm(sizes / largest)) if scaled else largest
        return cls(host.shape, norm, host.copy() if host.size <= KEPT else None)

    def __str__(self) -> str:
        if self.values is None:
            return f"{self.shape} array of norm {number(self.norm)}"
        return nested(self.values)


def number(value: float, digits: int = 4) -> str:
    """As in 0.5, 12346 and 1e-5."""
    if 10**digits <= abs(value) < 1e7:
        return f"{value:.0f}"
    return re.sub(r"e\+?(-?)0?", r"e\1", f"{value:z.{digits}g}")


def nested(values: np.ndarray, digits: int = 4) -> str:
    if not values.ndim:
        return number(float(values), digits)
    return f"[{', '.join(nested(row, digits) for row in values)}]"


class Measures:
    """The `values` and `gradients` of the nodes and leaves that are asked for.

    `input_gradients` holds what each node's VJP returned, by argument. What can't be known is left
    out, and `missing` says why.
    """

    def __init__(self, replay: Replay, vertices: Collection[Any]) -> None:
        self.values: dict[Any, Numbers] = {}
        self.gradients: dict[Any, Numbers] = {}
        self.input_gradients: dict[Node, list[Numbers | None]] = {}
        self.known, self.missing = replay.known, ""
        root = replay.root.node or replay.root
        leaves = [vertex for vertex in vertices if type(vertex) is not Node]
        if replay.known:
            self.values = {v: Numbers.of(v.out if type(v) is Node else v.array) for v in vertices}
            if replay.root.requires_grad:
                self._run_backward(replay, set(vertices), leaves)
            return
        self.missing = (
            "the values inside are gone: backward() freed them, or the weights have changed"
        )
        made = replay.original.node.order if replay.original.node else versions.last_change
        self.values[root] = Numbers.of(replay.original.array)
        for leaf in leaves:
            if (
                leaf.name is not None
                and leaf.requires_grad
                and not versions.changed_since(made, leaf.array)
            ):
                self.values[leaf] = Numbers.of(leaf.array)
            if leaf.grad is not None:
                self.gradients[leaf] = Numbers.of(leaf.grad.array)

    def _run_backward(self, replay: Replay, wanted: set[Any], leaves: list[Any]) -> None:
        def note(event: Event) -> None:
            if event.phase == "backward" and event.node in wanted:
                assert event.node is not None
                self.gradients[event.node] = Numbers.of(event.grad)
                self.input_gradients[event.node] = _each(event.results)

        root = replay.root
        seed = backend.xp(root.array).ones(root.shape, root.dtype)
        try:
            with privately(), observe(note):
                found = backpropagate(root.node or root, seed, retain=True)
        except GraphError as error:  # an op with no derivative, or a wrong one, can still be drawn
            self.missing = str(error)
        else:
            self.gradients |= {leaf: Numbers.of(found[leaf]) for leaf in leaves if leaf in found}


def local_derivatives(node: Node) -> list[Numbers | None]:
    """The VJP of a gradient of ones: for a scalar or an elementwise op, ∂output/∂input."""
    with privately():
        return _each(node.op.vjp(node, backend.xp(node.out).ones(node.shape, node.dtype)))


def _each(grads: list[Any]) -> list[Numbers | None]:
    return [None if grad is None else Numbers.of(dense(grad)) for grad in grads]
