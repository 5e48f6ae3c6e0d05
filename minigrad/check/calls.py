"""A call of a function on tensors, as a Problem that the checker can search."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.check.nested import contents
from minigrad.check.problem import Arrays, Problem, Suspect, separately
from minigrad.check.randomness import reseed
from minigrad.check.source import caller, vjp_at
from minigrad.core.creation import tensor, zeros
from minigrad.core.graph import GraphError, Node, walk
from minigrad.core.indexing import dense
from minigrad.core.modes import Event, observe, using
from minigrad.core.tensors import Tensor
from minigrad.derivatives import gradients


@dataclass
class Call:
    """`run()` computes some tensors from the leaves. To move a leaf, we swap its array."""

    run: Callable[[], Any]
    leaves: dict[Tensor, str]  # with their names
    needs_graph: bool = True  # even to compute its values

    def problem(self) -> Problem:
        return Problem(list(self.leaves.values()), self.arrays(), self.forward, self.backward)

    def arrays(self) -> Arrays:
        return [backend.copy_to(leaf.array, "cpu", np.float64) for leaf in self.leaves]

    @contextmanager
    def at(self, arrays: Arrays) -> Iterator[list[Tensor]]:
        """The outputs when the leaves hold these values. The leaves' own arrays are not changed."""
        kept = [(leaf, leaf.array, leaf.grad) for leaf in self.leaves]
        try:
            for leaf, array in zip(self.leaves, arrays, strict=True):
                leaf.array, leaf.grad = backend.copy_to(array, leaf.device), None
            yield floats_in(self.run())
        finally:
            for leaf, array, grad in kept:
                leaf.array, leaf.grad = array, grad

    def forward(self, arrays: Arrays) -> Arrays:
        with using(recording=self.needs_graph), self.at(arrays) as outputs:
            return [out.numpy() for out in outputs]

    def backward(self, arrays: Arrays, upstreams: Arrays, seed: int = 0) -> list[Any]:
        leaves = list(self.leaves)

        def vjp(chosen: list[int]) -> list[Any]:
            with (
                _frozen([x for i, x in enumerate(leaves) if i not in chosen]),
                self.at(arrays) as ys,
            ):
                reseed(seed)
                found = self._vjp(ys, [leaves[i] for i in chosen], upstreams, False)
                return [gradient.numpy() for gradient in found]

        return separately(vjp, len(leaves))

    def _vjp(
        self, outputs: list[Tensor], leaves: list[Tensor], upstreams: list, create_graph: bool
    ) -> list[Tensor]:
        """Each leaf's gradient, summed over those of the outputs that have a graph."""
        each = [
            gradients(out, leaves, upstream, create_graph)
            for out, upstream in zip(outputs, upstreams, strict=True)
            if out.requires_grad
        ]
        if not each:
            return [zeros(x.shape, dtype=x.dtype, device=x.device) for x in leaves]
        return [sum(terms[1:], terms[0]) for terms in zip(*each, strict=True)]

    def derivative(self, upstreams: Arrays) -> Call:
        device, leaves = next(iter(self.leaves)).device, list(self.leaves)
        grads = [tensor(u, requires_grad=True, device=device) for u in upstreams]
        return Call(
            lambda: self._vjp(floats_in(self.run()), leaves, grads, create_graph=True),
            self.leaves | dict.fromkeys(grads, "grad"),
        )

    def suspects(self) -> list[Suspect]:
        """The ops that the outputs depend on."""
        lines: dict[Any, str | None] = {}

        def note(event: Event) -> None:
            if event.phase == "forward":
                lines[event.node] = caller()

        with observe(note), self.at(self.arrays()) as outputs:
            used = {vertex for out in outputs for vertex in walk(out.node)}
        return [
            Suspect(n.op.name, partial(OpCall, n), partial(vjp_at, n.op), line, n.op.built_in)
            for n, line in lines.items()
            if n is not None and n in used
        ]


class OpCall(Call):
    """One recorded op on its own, with the very arguments that it had."""

    def __init__(self, node: Node, rewind: Callable[[], None]) -> None:
        self.node, self.places = node, []
        args = list(node.args)
        for i, parent in enumerate(node.parents):
            if parent is not None and parent.requires_grad:
                args[i] = Tensor(args[i], requires_grad=True)
                self.places.append(i)

        def run() -> Tensor:
            rewind()
            return node.op(*args, **node.kwargs)

        super().__init__(run, {args[i]: node.op.argument(i) for i in self.places})

    def backward(self, arrays: Arrays, upstreams: Arrays, seed: int = 0) -> list[Any]:
        try:
            found = super().backward(arrays, upstreams, seed)
            if error := next((each for each in found if isinstance(each, GraphError)), None):
                raise error
            return found
        except GraphError:  # the engine refuses a gradient that doesn't fit, but we want to see it
            if not (self.node.op.joint_vjp or self.node.op.vjps or self.node.vjp):
                raise
        with self.at(arrays) as (out,):
            assert out.node is not None
            reseed(seed)
            found = self.node.op.unchecked_vjp(out.node, backend.copy_to(upstreams[0], out.device))
        found = [*found, *[None] * len(self.node.args)]
        return [None if found[i] is None else backend.to_host(dense(found[i])) for i in self.places]


@contextmanager
def _frozen(leaves: list[Tensor]) -> Iterator[None]:
    for leaf in leaves:
        leaf.requires_grad = False
    try:
        yield
    finally:
        for leaf in leaves:
            leaf.requires_grad = True


def floats_in(result: Any) -> list[Tensor]:
    """The tensors of floats in a result, which may be nested in lists, tuples and dicts."""
    found = [each for each in contents(result) if isinstance(each, Tensor)]
    found = [each for each in found if each.dtype.kind == "f"]
    if not found:
        kind = (
            f"a tensor of {result.dtype}" if isinstance(result, Tensor) else type(result).__name__
        )
        raise TypeError(
            f"gradcheck: the function must return tensors of floats, not {kind}. "
            "For functions on NumPy arrays, use check_backward"
        )
    return found
