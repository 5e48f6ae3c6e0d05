"""Op: a function on arrays, with its derivative beside it. Calling it on tensors records a node.

The derivative takes the form of a vector-Jacobian product, or VJP: given g = ∂L/∂y for the op's
output y, it returns ∂L/∂x = g ∂y/∂x for an input x, without ever forming the Jacobian ∂y/∂x.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from minigrad.backend import Array
from minigrad.core import operands
from minigrad.core.acceleration import compiled_op
from minigrad.core.graph import GraphError, Node
from minigrad.core.modes import Event, mode, scope, unfused
from minigrad.core.subgraph import run_with_vjp
from minigrad.core.tensors import OPS, Tensor
from minigrad.core.traits import Traits

VJP = Callable[..., Any]


class Op:
    """A function with its VJP: see `op`.

    On tensors it records a node. On raw arrays it only computes, so a VJP that is made of ops
    serves both the ordinary backward pass and the recorded one of `create_graph`.
    """

    def __init__(self, forward: Callable[..., Array], moves_values: bool = False) -> None:
        functools.update_wrapper(self, forward)
        self.forward, self.name = forward, forward.__name__.strip("_")
        self.moves_values = moves_values  # it only rearranges or converts, as `reshape` does
        self.traits = Traits()  # how it is drawn
        self.built_in = False  # see `built_in`, below
        self.joint_vjp: VJP | None = None  # gives every input's gradient at once
        self.vjps: dict[int, VJP] = {}  # or there is one for each input, by position
        parameters = inspect.signature(forward).parameters.values()
        self.names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self.rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None)
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.options = {k: v for k, v in self.defaults.items() if k not in self.names}
        # This op with no fusion and no generated code, which is what the compiler records:
        self.plainly = unfused()(lambda *args, **kwargs: self(*args, **kwargs))

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __reduce__(self) -> str:
        return self.forward.__qualname__  # copied and pickled by name, like any function

    def argument(self, i: int) -> str:
        """The name of the argument at this position."""
        return self.names[i] if i < len(self.names) else f"{self.rest}[{i - len(self.names)}]"

    def backward(self, vjp: VJP) -> VJP:
        """Declare `vjp(grad, out, *args)`, which returns a gradient for each input, in order."""
        self.joint_vjp = vjp
        return vjp

    def backward_for(self, *names: str) -> Callable[[VJP], VJP]:
        """Declare the VJP for some inputs alone. It runs only for those that need a gradient."""

        def declare(vjp: VJP) -> VJP:
            for name in names:
                if name not in self.names:
                    raise ValueError(f"{self.name} has no argument {name!r}, only {self.names}")
                self.vjps[self.names.index(name)] = vjp
            return vjp

        return declare

    # Forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the output, and record a node if any input needs a gradient."""
        if kwargs or self.options or len(args) < len(self.names):
            args, kwargs = operands.bind(self, args, kwargs)
        recording, _, observers = mode.get()
        started = perf_counter()
        values, parents, device = operands.unwrap(self, args)
        needed = recording and any([p is not None and p.requires_grad for p in parents])
        try:
            out, vjp = self.evaluate(args, values, kwargs, needed)
        except (ValueError, IndexError, TypeError, MemoryError) as error:
            raise operands.explained(error, self, values) from None
        if device is None:  # there was no tensor
            return out
        out, node = operands.as_output(self, out, values), None
        if needed and out.dtype.kind == "f":  # comparisons have no derivative
            node = Node(self, values, kwargs, parents, out, scope.get())
            node.vjp = vjp
        for observer in observers:
            observer(Event("forward", self, node, values, [out], None, started))
        return Tensor(out, node is not None, node)

    def evaluate(self, args: tuple, values: list, kwargs: dict, needed: bool) -> tuple[Array, Any]:
        """The output, and the VJP if generated code supplied one. `values` are the raw `args`."""
        if not self.built_in:
            return self.forward(*operands.copies(values), **kwargs), None
        if compiled := compiled_op(self, values, needed):
            return run_with_vjp(compiled, args, values, kwargs)
        return self.forward(*values, **kwargs), None

    # Backward

    def vjp(self, node: Node, grad: Array) -> list[Any]:
        """From the gradient of a node's output, that of each argument that needs one, or None."""
        operands.check_unchanged(node)
        started = perf_counter()
        found = self.unchecked_vjp(node, grad)
        grads = [
            operands.checked_gradient(node, i, found[i] if i < len(found) else None, grad)
            if parent is not None and parent.requires_grad
            else None
            for i, parent in enumerate(node.parents)
        ]
        for observer in mode.get().observers:
            observer(Event("backward", self, node, node.args, grads, grad, started))
        return grads

    def unchecked_vjp(self, node: Node, grad: Array) -> Sequence[Any]:
        """The gradients just as the op's VJPs return them."""
        if isinstance(grad, Tensor):  # this pass is recorded, so the VJPs get tensors
            given = [grad, Tensor(node.out, True, node), *operands.as_tensors(node)]
        elif node.vjp is not None:
            return operands.listed(node, node.vjp(grad))
        else:
            given = [grad, node.out, *node.args]
        if not self.built_in:
            given = operands.copies(given)
        if self.vjps:
            return [
                self.vjps[i](*given, **node.kwargs)
                if i in self.vjps and parent is not None and parent.requires_grad
                else None
                for i, parent in enumerate(node.parents)
            ]
        if self.joint_vjp is None:
            raise GraphError(
                f"{self.name} has no derivative: declare it with @{self.name}.backward"
            )
        return operands.listed(node, self.joint_vjp(*given, **node.kwargs))


def op(forward: Callable[..., Array]) -> Op:
    """Make a differentiable op from a function on arrays.

        @op
        def cube(x):
            return x**3

        @cube.backward
        def _(grad, out, x):
            return 3 * x**2 * grad

    A VJP gets the output's gradient, the output and the op's arguments. Written with operators
    and other ops, it also gives derivatives of every higher order.
    """
    return Op(forward)


def built_in(op: Any) -> Any:
    """Enter one of our own ops in OPS. These change no array in place, so they get no copies."""
    op.built_in, OPS[op.name] = True, op
    return op


def primitive(forward: Callable[..., Array]) -> Op:
    """`op`, for our own.

    The docstring holds the formulas that drawings print: y for the output, g for its gradient.
    """
    return built_in(Op(forward))


def movement(forward: Callable[..., Array]) -> Op:
    """A primitive that only moves values about."""
    return built_in(Op(forward, moves_values=True))
