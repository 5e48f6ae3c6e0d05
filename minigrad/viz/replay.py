"""A private copy of a graph, on which a backward pass can run without touching the original.

Making the copy is also the chance to run a fused op as its definition, and to compute again the
values that `backward()` has freed.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.core import versions
from minigrad.core.creation import zeros
from minigrad.core.fusion import Fused
from minigrad.core.graph import Freed, Node, topological_order
from minigrad.core.modes import Mode, mode, scope, unfused
from minigrad.core.tensors import Tensor


@contextmanager
def privately() -> Iterator[None]:
    """Record whatever the caller's mode is, unseen by its observers, and with no warnings."""
    token = mode.set(Mode())
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        mode.reset(token)


def nodes_behind(tensor: Tensor) -> list[Node]:
    """The calls that made a tensor, in the order in which they ran."""
    return topological_order(tensor.node or tensor)


def to_open(caller: str, tensor: Tensor, opened: bool | str | Collection[str]) -> set[str]:
    """Check the arguments that `draw` and `explain` share. Gives the fused ops' names to open."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{caller} takes a tensor, such as a loss, not a {type(tensor).__name__}")
    if not opened:
        return set()
    fused = {node.op.name for node in nodes_behind(tensor) if isinstance(node.op, Fused)}
    names = fused if opened is True else {opened} if isinstance(opened, str) else set(opened)
    if unknown := names - fused:
        raise ValueError(
            f"{caller}: the graph has no fused op {min(unknown)!r} to open. "
            f"It has {', '.join(sorted(fused)) or 'none'}"
        )
    return names


class Replay:
    """`root` is the copy of `original`, and `end` the last of its `nodes`. They share only leaves.

    `known` says whether the copy's values are the original's. They are not if a weight has changed
    since, or if `backward()` freed a large constant. Then only its structure and shapes count.
    """

    def __init__(self, original: Tensor, opened: Collection[str] = ()) -> None:
        self.original, self.opened = original, opened
        self.copies: dict[Node, Tensor] = {}
        self.known = True
        self.freed = self.lost_constants = False
        with privately():
            self.copy_all(nodes_behind(original))
            self.root = self.tensor_for(original.node or original)
        self.end, self.nodes = self.root.node or self.root, nodes_behind(self.root)
        if self.freed and self.known:  # an op of the user's may not give the same result twice
            self.known = np.allclose(
                self.root.numpy(), original.numpy(), rtol=1e-4, atol=1e-6, equal_nan=True
            )

    @property
    def leaves(self) -> list[Tensor]:
        vertices = [*(parent for node in self.nodes for parent in node.parents), self.end]
        return list(dict.fromkeys(each for each in vertices if isinstance(each, Tensor)))

    def copy_all(self, nodes: list[Node]) -> None:
        for node in nodes:
            self.freed |= node.out is None
            self.known = self.known and not self._was_changed(node)
            token = scope.set(node.scope)
            try:
                self.copy(node)
            finally:
                scope.reset(token)

    def _was_changed(self, node: Node) -> bool:
        leaves = [parent.array for parent in node.parents if isinstance(parent, Tensor)]
        return any(versions.changed_since(node.order, a) for a in [*leaves, *node.args, node.out])

    def tensor_for(self, vertex: Any) -> Tensor:
        return self.copies[vertex] if type(vertex) is Node else vertex

    def argument(self, node: Node, i: int) -> Any:
        """What to call the op with. Zeros stand in for a constant that has been freed."""
        arg = node.args[i]
        if node.parents[i] is not None:
            return self.tensor_for(node.parents[i])
        if backend.is_array(arg):
            return Tensor(arg)
        if type(arg) is Freed:
            self.known, self.lost_constants = False, True
            return zeros(arg.shape, dtype=arg.dtype, device=self.original.device)
        return arg

    def copy(self, node: Node) -> None:
        args = [self.argument(node, i) for i in range(len(node.args))]
        made = None
        if node.op.name in self.opened or getattr(node.op, "always_opened", False):
            with unfused():
                made = self._rerun(node, args)
        elif node.out is None:
            made = self._rerun(node, args)
        if made is None:
            made = self._twin(node, args)
        self.keep(node, made)

    def keep(self, node: Node, copy: Tensor) -> None:
        self.copies[node] = copy.named(node.name) if node.name else copy

    def _rerun(self, node: Node, args: list) -> Tensor | None:
        """The op's result, or None if what it needs is gone."""
        try:
            made = node.op(*args, **node.kwargs)
        except Exception:  # a user's op may raise anything when zeros stand in for its input
            return None
        return made if made.node is not None and made.shape == node.shape else None

    def _twin(self, node: Node, args: list) -> Tensor:
        """The same call, with the copies as its parents."""
        out = node.out
        if out is None:
            self.known = False
            out = zeros(node.shape, dtype=node.dtype, device=self.original.device).array
        parents = [
            parent if parent is None else arg.node or arg
            for arg, parent in zip(args, node.parents, strict=True)
        ]
        arrays = [arg.array if isinstance(arg, Tensor) else arg for arg in args]
        twin = Node(node.op, arrays, node.kwargs, parents, out, node.scope)
        twin.vjp = node.vjp
        return Tensor(out, True, twin)
