"""A call of a PyTorch function, `autograd.Function` or module, as a Problem."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from minigrad.check.foreign import Loaded, calls_to
from minigrad.check.nested import contents, label, mapped, numbers_as_arrays, paths
from minigrad.check.problem import Arrays, Problem, Suspect, separately
from minigrad.check.randomness import reseed
from minigrad.check.reachable import reachable
from minigrad.check.source import CRASHES, argument_names, defined_at

torch = Loaded("torch")


class TorchCall:
    """To move a tensor that f uses, we swap its data. Every call puts all of it back."""

    def __init__(self, f: Any, inputs: tuple, rewind: Callable, in_float64: bool = True) -> None:
        self.rewind, self.in_float64 = rewind, in_float64
        owner = getattr(f, "__self__", f)
        parameters = list(owner.named_parameters()) if isinstance(owner, torch.nn.Module) else []
        with torch.inference_mode(False):
            args = _as_tensors(inputs if parameters else numbers_as_arrays(inputs))
        named = dict(zip(_argument_names(f, len(args)), args, strict=True))
        function = f.apply if _is_function_class(f) else f
        # An op may change a clone in place, but not a leaf.
        self.run = lambda: function(*mapped(lambda x: x.clone() if torch.is_tensor(x) else x, args))

        found = reachable(f, named)
        self.modules = [x for _, x in found if isinstance(x, torch.nn.Module)]
        self.tensors = {x: path for path, x in found if torch.is_tensor(x)}
        given = {x: label(path) for path, x in paths(named).items() if _is_leaf(x)}
        given |= {x: path for path, x in parameters if _is_leaf(x)}
        self.leaves = given | {
            x: p for x, p in self.tensors.items() if _is_leaf(x) and x not in given
        }
        try:
            problem, fixed = self.problem(), self._behind_earlier_results()
            used = [x in given or problem.depends_on(i) for i, x in enumerate(self.leaves)]
        except CRASHES:  # the check itself will report it
            return
        kept = [x for x, is_used in zip(self.leaves, used, strict=True) if is_used]
        self.leaves = {x: self.leaves[x] for x in kept if x not in fixed}

    def problem(self) -> Problem:
        arrays = [_to_numpy(x).astype(np.float64) for x in self.leaves]
        return Problem(list(self.leaves.values()), arrays, self.forward, self.backward)

    @contextmanager
    def at(self, arrays: Arrays) -> Iterator[list[Any]]:
        """The outputs when the leaves hold these values, and all other tensors are copies."""
        with ExitStack() as undo, torch.inference_mode(False), torch.enable_grad():
            values = dict(zip(self.leaves, map(torch.tensor, arrays), strict=True))
            for module in self.modules:
                for state in vars(module), module._buffers:
                    if isinstance(state, dict):  # a scripted module's is not
                        undo.callback(_restore, state, dict(state))
            for x in self.tensors | self.leaves:
                undo.callback(setattr, x, "data", x.data)
                dtype = torch.float64 if self.in_float64 and x.is_floating_point() else x.dtype
                x.data = values.get(x, x.data).to(x.device, dtype, copy=True)
            if self.in_float64:
                undo.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(torch.float64)
                undo.enter_context(_casts_to_float64())
            self.rewind()
            yield _floats_in(self.run())

    def forward(self, arrays: Arrays) -> Arrays:
        with self.at(arrays) as outputs:
            return list(map(_to_numpy, outputs))

    def backward(self, arrays: Arrays, upstreams: Arrays, seed: int) -> list[Any]:
        leaves = list(self.leaves)

        def vjp(chosen: list[int]) -> Arrays:
            with ExitStack() as undo:
                for x in (x for i, x in enumerate(leaves) if i not in chosen):
                    undo.callback(x.requires_grad_(False).requires_grad_)
                outputs = undo.enter_context(self.at(arrays))
                reseed(seed)
                found = _vjp(outputs, [leaves[i] for i in chosen], [*map(torch.tensor, upstreams)])
                return list(map(_to_numpy, found))

        return separately(vjp, len(leaves))

    def derivative(self, upstreams: Arrays) -> TorchCall:
        """The backward pass as a function of the leaves and of its upstream gradients."""
        call, grads = copy(self), [torch.tensor(u, requires_grad=True) for u in upstreams]
        call.leaves = self.leaves | dict.fromkeys(grads, "grad")
        call.run = lambda: _vjp(_floats_in(self.run()), list(self.leaves), grads, create_graph=True)
        return call

    def suspects(self) -> Iterator[Suspect]:
        """Each call of an `autograd.Function`, with the very arguments that it had."""

        def keep(variables: dict) -> tuple[Any, tuple]:
            return variables["cls"], mapped(_snapshot, variables["args"])

        run = partial(self.forward, self.problem().arrays)
        for (op, args), line in calls_to([torch.autograd.Function.apply.__code__], run, keep):
            if any(map(_is_leaf, args)):
                call = partial(TorchCall, op, args, in_float64=self.in_float64)
                yield Suspect(op.__name__, call, lambda _, op=op: defined_at(op.backward), line)  # type: ignore[misc]

    def _behind_earlier_results(self) -> set[Any]:
        """Leaves behind a tensor that f uses, but that was computed before and won't move."""
        earlier = {x.grad_fn for x in self.tensors}
        with self.at(self.problem().arrays) as outputs:
            used = _graph({out.grad_fn for out in outputs})
        return {node.variable for node in _graph(earlier & used) if hasattr(node, "variable")}


def _vjp(outputs: list, leaves: list, upstreams: list, create_graph: bool = False) -> list[Any]:
    """As in PyTorch's own training, a gradient of None counts as zeros."""
    pairs = [(y, u.to(y)) for y, u in zip(outputs, upstreams, strict=True) if y.requires_grad]
    found = [None] * len(leaves)
    if pairs:
        ys, us = zip(*pairs, strict=True)
        # Given tensors and not their edges, `grad` would switch off `_casts_to_float64`.
        roots, ends = ([*map(torch.autograd.graph.get_gradient_edge, xs)] for xs in (ys, leaves))
        found = torch.autograd.grad(roots, ends, us, True, create_graph, allow_unused=True)
    return [torch.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True)]


def _graph(roots: set[Any]) -> set[Any]:
    nodes: set[Any] = set()
    while roots := roots - nodes - {None}:
        nodes |= roots
        roots = {parent for node in roots for parent, _ in node.next_functions}
    return nodes


def _casts_to_float64() -> Any:
    """While this is on, `x.float()` and `dtype=torch.float32` give float64."""

    def widened(x: Any) -> Any:
        return torch.float64 if x is torch.float32 else x

    class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined]
        def __torch_function__(self, f: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            f = torch.Tensor.double if f is torch.Tensor.float else f
            return f(*map(widened, args), **{k: widened(x) for k, x in (kwargs or {}).items()})

    return Mode()


def _as_tensors(inputs: tuple) -> tuple:
    """If no input requires a gradient, all the floats are replaced by leaves that do."""
    marked = any(torch.is_tensor(x) and x.requires_grad for x in contents(inputs))

    def convert(x: Any) -> Any:
        if isinstance(x, np.ndarray):
            x = torch.tensor(x.copy())
        if not torch.is_tensor(x) or _is_leaf(x):
            return x
        if x.is_complex():
            raise TypeError("gradcheck: the inputs must be real, not complex")
        learns = x.requires_grad or (x.is_floating_point() and not marked)
        return x.detach().clone().requires_grad_(learns)

    return mapped(convert, inputs)


def _argument_names(f: Any, count: int) -> list[str]:
    owner = getattr(f, "__self__", f)
    if _is_function_class(owner):  # its forward takes a ctx first, unless setup_context gets that
        skipped = owner.setup_context is torch.autograd.Function.setup_context
        return argument_names(owner.forward, count + skipped)[skipped:]
    return argument_names(f.forward if isinstance(f, torch.nn.Module) else f, count)


def _floats_in(result: Any) -> list[Any]:
    found = [x for x in contents(result) if torch.is_tensor(x) and x.is_floating_point()]
    if not found:
        kind = f"a tensor of {result.dtype}" if torch.is_tensor(result) else type(result).__name__
        raise TypeError(f"gradcheck: the function must return tensors of floats, not {kind}")
    return found


def _is_function_class(f: Any) -> bool:
    return isinstance(f, type) and issubclass(f, torch.autograd.Function)


def _is_leaf(x: Any) -> bool:
    return torch.is_tensor(x) and x.requires_grad and x.is_leaf


def _snapshot(x: Any) -> Any:
    return x.detach().clone().requires_grad_(x.requires_grad) if torch.is_tensor(x) else x


def _to_numpy(x: Any) -> np.ndarray:
    x = x.detach().to_dense().cpu()
    return (x.float() if x.dtype is torch.bfloat16 else x).numpy().copy()


def _restore(state: dict, saved: dict) -> None:
    state.clear()
    state.update(saved)
