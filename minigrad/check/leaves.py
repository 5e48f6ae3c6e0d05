"""Which tensors `gradcheck` differentiates by: the inputs, and every parameter that f uses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from minigrad.check.calls import Call
from minigrad.check.nested import contents, mapped, numbers_as_arrays
from minigrad.check.problem import as_numpy, flat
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
    args = _as_tensors(inputs if parameters else numbers_as_arrays(inputs))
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
    return _unrecorded_if_possible(Call(run, leaves))


def _unrecorded_if_possible(call: Call) -> Call:
    """Finite differences need no graph, unless f takes a gradient itself. It is faster without."""
    quick = replace(call, needs_graph=False)
    try:
        a, b = (flat(each.forward(call.arrays())) for each in (quick, call))
        return quick if np.allclose(a, b, rtol=1e-12, atol=0) else call
    except CRASHES:
        return call


def _label(x: Tensor, path: str) -> str:
    """What the report calls a tensor. A parameter gets its path, as many layers have a W."""
    return path if isinstance(x, Parameter) else x.name or path


def _requires_grad(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def _is_leaf(x: Any) -> bool:
    return _requires_grad(x) and x.node is None


def _as_tensors(inputs: tuple) -> list[Any]:
    """The inputs in float64. If none of them requires a gradient, all the floats are made to."""
    marked = any(map(_requires_grad, contents(inputs)))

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
    return Call(call.run, {leaf: ""} | call.leaves).problem().depends_on(0)


@contextmanager
def buffers_kept(f: Callable, *others: Any) -> Iterator[None]:
    """Restore the modules' running statistics afterwards, since a check calls them many times."""
    modules = [x for _, x in reachable(f, {"others": others}) if isinstance(x, Module)]
    kept = [(module, dict(vars(module))) for module in modules]
    for module, attributes in kept:
        for name, value in attributes.items():
            if isinstance(value, np.ndarray):
                vars(module)[name] = value.copy()
            elif isinstance(value, Tensor) and not value.requires_grad:
                vars(module)[name] = Tensor(value.array.copy())
    try:
        yield
    finally:
        for module, attributes in kept:
            vars(module).clear()
            vars(module).update(attributes)
