"""A call of a function on tensors, as a Problem that the checker can search."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.check.problem import Arrays, Problem, signed
from minigrad.check.source import argument_names, caller
from minigrad.core.creation import tensor
from minigrad.core.derivatives import pull_back
from minigrad.core.graph import Event, GraphError, Node, clock, observe, walk
from minigrad.core.indexing import dense
from minigrad.core.tensors import Tensor
from minigrad.nn.module import Module


@dataclass
class Call:
    """`run()` computes some tensors from the leaves. To move a leaf, we lend it another array."""

    run: Callable[[], Any]
    leaves: dict[Tensor, str]  # with their names

    def problem(self) -> Problem:
        return Problem(list(self.leaves.values()), self.arrays(), self.forward, self.backward)

    def arrays(self) -> Arrays:
        return [backend.copy_to(leaf.array, "cpu", np.float64) for leaf in self.leaves]

    @contextmanager
    def at(self, arrays: Arrays) -> Iterator[list[Tensor]]:
        """The outputs when the leaves hold these values. Their own are never written to."""
        kept = [(leaf, leaf.array, leaf.grad) for leaf in self.leaves]
        try:
            for leaf, array in zip(self.leaves, arrays, strict=True):
                leaf.array, leaf.grad = backend.copy_to(array, leaf.device), None
            yield floats_in(self.run())
        finally:
            for leaf, array, grad in kept:
                leaf.array, leaf.grad = array, grad

    def forward(self, arrays: Arrays) -> Arrays:
        with self.at(arrays) as outputs:
            return [out.numpy() for out in outputs]

    def backward(self, arrays: Arrays, upstreams: Arrays) -> list[Any]:
        with self.at(arrays) as outputs:
            return [gradient.numpy() for gradient in self._pull_back(outputs, upstreams, False)]

    def _pull_back(self, outputs: list[Tensor], upstreams: list, record: bool) -> list[Tensor]:
        each = [
            pull_back(out, list(self.leaves), u, record)
            for out, u in zip(outputs, upstreams, strict=True)
        ]
        return [sum(shares[1:], shares[0]) for shares in zip(*each, strict=True)]

    def derivative(self, seed: int) -> Call:
        """The backward pass as a function of the leaves and of its upstream gradients."""
        rng, upstreams = np.random.default_rng([seed, 2]), []
        with self.at(self.arrays()) as outputs:
            for out in outputs:
                values = signed(rng, out.size).reshape(out.shape)
                upstreams.append(tensor(values, requires_grad=True, device=out.device))
        leaves = self.leaves | dict.fromkeys(upstreams, "grad")
        return Call(lambda: self._pull_back(floats_in(self.run()), upstreams, True), leaves)

    def nodes(self) -> dict[Node, str | None]:
        """The ops that the outputs depend on, oldest first, each with the line that called it."""
        lines: dict[Any, str | None] = {}

        def note(event: Event) -> None:
            if event.phase == "forward":
                lines[event.node] = caller()

        with observe(note), self.at(self.arrays()) as outputs:
            used = {vertex for out in outputs for vertex in walk(out.node)}
        return {node: line for node, line in lines.items() if node is not None and node in used}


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

    def backward(self, arrays: Arrays, upstreams: Arrays) -> list[Any]:
        try:
            return super().backward(arrays, upstreams)
        except GraphError:  # the engine refuses a gradient that doesn't fit, but we want to see it
            if not (self.node.op.rule or self.node.op.rules or self.node.saved):
                raise
        with self.at(arrays) as (out,):
            assert out.node is not None
            shares = _raw_shares(out.node, backend.copy_to(upstreams[0], out.device))
        shares += [None] * len(self.node.args)
        return [
            None if shares[i] is None else backend.to_host(dense(shares[i])) for i in self.places
        ]


def _raw_shares(node: Node, grad: Any) -> list[Any]:
    op, given = node.op, (grad, node.out, *node.args)
    if not op.rules:
        return list(op._all_shares(node, (grad, node.out, *node.args)))
    wanted = [i in op.rules and parent is not None for i, parent in enumerate(node.parents)]
    return [op.rules[i](*given, **node.kwargs) if yes else None for i, yes in enumerate(wanted)]


def floats_in(result: Any) -> list[Tensor]:
    """The tensors of floats in a result, which may be nested in lists, tuples and dicts."""
    found = [each for each in _tensors_in(result) if each.dtype.kind == "f"]
    if not found:
        kind = (
            f"a tensor of {result.dtype}" if isinstance(result, Tensor) else type(result).__name__
        )
        raise TypeError(
            f"gradcheck: the function must return tensors of floats, not {kind}. "
            "For functions on NumPy arrays, use check_backward"
        )
    return found


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        return [each for part in parts for each in _tensors_in(part)]
    return [value] if isinstance(value, Tensor) else []


def call_of(f: Callable, inputs: tuple, rewind: Callable[[], None]) -> Call:
    """f(*inputs), by its inputs, its module's parameters, and any other leaves that it reaches."""
    owner = getattr(f, "__self__", f)
    parameters = owner.named_parameters() if isinstance(owner, Module) else []
    args = _arguments(inputs, numbers_too=not parameters)
    names = argument_names(f.forward if isinstance(f, Module) else f, len(args))

    def run() -> Any:
        rewind()
        return f(*args)

    leaves = {x: x.name or name for x, name in zip(args, names, strict=True) if _is_marked(x)}
    leaves |= {parameter: name for name, parameter in parameters if parameter.requires_grad}
    leaves |= _other_leaves(Call(run, leaves))
    if not leaves:
        raise ValueError("gradcheck: nothing to differentiate by. Pass floats, or a module")
    return Call(run, leaves)


def _is_marked(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def _arguments(inputs: tuple, numbers_too: bool) -> list[Any]:
    """Those that need gradients are checked. If none does, all floats are."""
    marked = any(map(_is_marked, _tensors_in(inputs)))
    if numbers_too and all(isinstance(x, int | float | list) for x in inputs):
        inputs = inputs if _tensors_in(inputs) else tuple(np.array(x, float) for x in inputs)

    def prepared(x: Any) -> Any:
        if getattr(x, "dtype", np.dtype(int)).kind != "f" or (_is_marked(x) and x.node is None):
            return x
        if marked and not isinstance(x, Tensor):
            return x.astype(np.float64)
        return tensor(x, _is_marked(x) or not marked, getattr(x, "name", None), np.float64)

    return [prepared(x) for x in inputs]


def _other_leaves(call: Call) -> dict[Tensor, str]:
    """Leaves that f finds for itself, such as the parameters of a model in its closure."""
    start = next(clock)
    with call.at(call.arrays()) as outputs:
        vertices = dict.fromkeys(v for out in outputs for v in walk(out.node or out))
    nodes = [vertex for vertex in vertices if isinstance(vertex, Node)]
    # What was computed before the call won't follow if we move the leaves behind it.
    fixed = {parent for node in nodes if node.order < start for parent in node.parents}
    modules = {id(node.scope[0][0]): node.scope[0][0] for node in nodes if node.scope}
    paths = {p: path for module in modules.values() for path, p in module.named_parameters()}
    vertices = dict.fromkeys(paths) | vertices  # in the order of their modules
    found = [v for v in vertices if _is_marked(v) and v not in fixed and v not in call.leaves]
    with call.at(
        call.arrays()
    ) as outputs:  # a leaf that f makes afresh each time is its own affair
        lasting = {v for out in outputs for v in walk(out.node or out)} if found else set()
    return {v: paths.get(v) or v.name or f"leaf {i}" for i, v in enumerate(found) if v in lasting}
