"""The numbers that are shown: the engine's own, from a backward pass on the copy."""

import math
import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np

from minigrad import backend
from minigrad.backend import Array
from minigrad.core import versions
from minigrad.core.backward import backpropagate
from minigrad.core.graph import GraphError, Node, walk
from minigrad.core.indexing import dense
from minigrad.core.modes import Event, observe
from minigrad.viz.formulas import declared, is_local, value_positions
from minigrad.viz.replay import Replay, privately

KEPT = 64  # elements: of a larger array, only the shape, the norm and the first few are kept
MOST_ITEMISED = 10**8  # elements, in all the contributions to one gradient
GONE = "the values inside are gone: backward() freed them, or the weights have changed"


class Numbers(NamedTuple):
    """An array's shape and norm, and its values, or if there are many the first three."""

    shape: tuple[int, ...]
    norm: float
    kept: np.ndarray

    @classmethod
    def of(cls, array: Array) -> "Numbers":
        host = backend.to_host(array)
        if host.size <= KEPT:
            return cls(host.shape, math.hypot(*host.ravel().tolist()), host.copy())
        sizes = np.abs(host, dtype=float)
        largest = float(sizes.max())
        # Scaled first, or the square of a vanishing gradient would vanish altogether.
        scaled = 0 < largest < np.inf
        norm = largest * float(np.linalg.norm(sizes / largest)) if scaled else largest
        return cls(host.shape, norm, host.flat[:3])

    @property
    def values(self) -> np.ndarray | None:
        return self.kept if self.kept.shape == self.shape else None


class Contribution(NamedTuple):
    """What one use of a value adds to its gradient, and the total so far."""

    user: Node
    position: int  # among the user's arguments
    gradient: Numbers | None  # both are None where there would be too much to keep
    total: Numbers | None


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
    """The `values` and `gradients` of every node and leaf, as they are now.

    A gradient is the sum of the contributions that a value `received`, each `sent` by a node. By
    (node, position) there are the values of constants, and small ops' `local` derivatives. What
    can't be known is left out, and `missing` says why.
    """

    def __init__(self, replay: Replay) -> None:
        self.values: dict[Any, Numbers] = {}
        self.gradients: dict[Any, Numbers] = {}
        self.local: dict[tuple[Node, int], Numbers] = {}
        self.sent: dict[Node, list[Contribution]] = defaultdict(list)
        self.received: dict[Any, list[Contribution]] = defaultdict(list)
        self.uses = Counter(parent for node in replay.nodes for parent in node.parents)
        self.missing = ""
        if not replay.known:
            self._keep_what_is_true(replay)
            return
        self.values = {leaf: Numbers.of(leaf.array) for leaf in replay.leaves}
        for node in replay.nodes:
            self.values[node] = Numbers.of(node.out)
            constants = (i for i in value_positions(node) if node.parents[i] is None)
            self.values |= {(node, i): Numbers.of(node.args[i]) for i in constants}
        if replay.root.requires_grad:
            self._run_backward(replay)

    def _keep_what_is_true(self, replay: Replay) -> None:
        self.missing = GONE
        made = replay.original.node.order if replay.original.node else versions.last_change
        self.values[replay.end] = Numbers.of(replay.original.array)
        for leaf in set(walk(replay.original.node or replay.end)) & set(replay.leaves):
            if leaf.name and leaf.requires_grad and not versions.changed_since(made, leaf.array):
                self.values[leaf] = Numbers.of(leaf.array)
            if leaf.grad is not None:
                self.gradients[leaf] = Numbers.of(leaf.grad.array)

    def _run_backward(self, replay: Replay) -> None:
        ours = set(replay.nodes)
        totals: dict[Any, Array] = {}

        def note(event: Event) -> None:
            if event.phase == "backward" and event.node and event.node in ours:
                self.gradients[event.node] = Numbers.of(event.grad)
                totals.pop(event.node, None)
                for i, grad in enumerate(event.results):
                    if grad is not None:
                        self._add(event.node, i, grad, totals)

        try:
            with privately(), observe(note):
                found = backpropagate(replay.end, np.ones_like(replay.root.array), retain=True)
        except GraphError as error:  # an op with no derivative, or a wrong one, can still be drawn
            self.missing = str(error)
            return
        self.gradients |= {leaf: Numbers.of(grad) for leaf, grad in found.items()}
        for node in replay.nodes:
            self._add_local(node)

    def _add(self, node: Node, i: int, grad: Any, totals: dict[Any, Array]) -> None:
        parent, gradient, total = node.parents[i], None, None
        if (self.uses[parent] - 1) * math.prod(parent.shape) <= MOST_ITEMISED:
            grad = dense(grad)
            gradient = total = Numbers.of(grad)
            if parent in totals:
                total = Numbers.of(grad := totals[parent] + grad)
            totals[parent] = grad
        self.sent[node].append(Contribution(node, i, gradient, total))
        self.received[parent].append(self.sent[node][-1])

    def _add_local(self, node: Node) -> None:
        """The VJP of a gradient of ones is ∂output/∂input, for a scalar or an elementwise op."""
        size = math.prod(node.shape)
        if size == 1 or (size <= KEPT and any(map(is_local, declared(node.op).backward.values()))):
            with privately():
                grads = enumerate(node.op.vjp(node, np.ones_like(node.out)))
            self.local |= {(node, i): Numbers.of(dense(g)) for i, g in grads if g is not None}
