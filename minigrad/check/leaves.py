"""Which tensors `gradcheck` differentiates by: the inputs, and every parameter that f uses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.check.calls import Call
from minigrad.check.nested import contents, mapped
from minigrad.check.problem import as_numpy, signed
from minigrad.check.reachable import reachable
from minigrad.check.source import CRASHES, argument_names
from minigrad.core.creation import tensor
from minigrad.core.graph import Node, walk
from minigrad.core.modes import Event, observe
from minigrad.core.tensors import Tensor
from minigrad.nn.module import Module, Parameter


def call_of(f: Callable, inputs: tuple, rewind: Callable[[], None]) -> Call:
    """f(*inputs), as a function of its inputs, its module's parameters and its other leaves."""
    owner = getattr(f, "__self__", f)
    parameters = owner.named_parameters() if isinstance(owner, Module) else []
    args = prepared(inputs, numbers_too=not parameters)
    names = argument_names(f.forward if isinstance(f, Module) else f, len(args))

    def run() -> Any:
        rewind()
        return f(*args)

    found = reachable(f, dict(zip(names, args, strict=True)))
    known = {x: _label(x, path) for path, x in found if isinstance(x, Tensor) and _is_leaf(x)}
    leaves = {x: known.get(x, "input") for x in contents(args) if _is_leaf(x)}
    leaves |= {parameter: path for path, parameter in parameters if parameter.requires_grad}
    try:
        leaves |= _other_leaves(Call(run, leaves), known)
    except CRASHES:  # the check itself will report it
        return Call(run, leaves or known)
    if not leaves:
        raise ValueError("gradcheck: nothing to differentiate by. Pass floats, or a module")
    return Call(run, leaves)


def _label(x: Tensor, path: str) -> str:
    """What the report calls a tensor. A parameter gets its path, as many layers have a W."""
    return path if isinstance(x, Parameter) else x.name or path


def _requires_grad(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def _is_leaf(x: Any) -> bool:
    return _requires_grad(x) and x.node is None


def prepared(inputs: tuple, numbers_too: bool) -> list[Any]:
    """The inputs in float64. If none of them requires a gradient, all the floats are made to."""
    marked = any(map(_requires_grad, contents(inputs)))
    if numbers_too and all(isinstance(x, int | float | list) for x in inputs):
        only_numbers = all(np.isscalar(x) for x in contents(inputs))
        inputs = tuple(np.array(x, float) for x in inputs) if only_numbers else inputs

    def convert(x: Any) -> Any:
        x = as_numpy(x)
        if getattr(x, "dtype", np.dtype(int)).kind != "f" or _is_leaf(x):
            return x
        if marked and not isinstance(x, Tensor):
            return x.astype(np.float64)
        return tensor(x, _requires_grad(x) or not marked, getattr(x, "name", None), np.float64)

    return list(mapped(convert, inputs))


def _other_leaves(call: Call, known: dict[Tensor, str]) -> dict[Tensor, str]:
    """The leaves that f uses without being passed them, whether or not a gradient reaches them."""
    first, fixed = _leaves_used(call)
    others = [x for x in known | first if x not in call.leaves and x not in fixed]
    second = _leaves_used(call)[0] if others else {}  # it lacks those that f makes at each call
    used = [x for x in others if x in second or _affects(call, x)]
    return {x: known.get(x) or x.name or f"leaf {i}" for i, x in enumerate(used)}


def _leaves_used(call: Call) -> tuple[dict[Tensor, Any], set[Tensor]]:
    """Run f, and give the leaves that its ops were applied to or that it returned.

    Also gives those behind tensors that were computed before the call. They can't be checked,
    because such a tensor wouldn't change with them.
    """
    nodes: dict[Node, None] = {}

    def note(event: Event) -> None:
        if event.node is not None:
            nodes[event.node] = None

    with observe(note), call.at(call.arrays()) as outputs:
        parents = [parent for node in nodes for parent in node.parents] + outputs
        behind = {vertex for out in outputs for vertex in walk(out.node or out)}
    earlier = [node for node in behind if isinstance(node, Node) and node not in nodes]
    fixed = {parent for node in earlier for parent in node.parents}
    return dict.fromkeys(filter(_is_leaf, parents)), fixed


def _affects(call: Call, leaf: Tensor) -> bool:
    """Whether f's result changes when this leaf does."""
    problem = Call(call.run, {leaf: ""} | call.leaves).problem()
    x = problem.arrays[0]
    nudge = 0.01 * signed(np.random.default_rng(0), x.size).reshape(x.shape)
    return bool(problem.change(0, x + nudge * np.maximum(abs(x), 1)).any())
