"""Derivatives as functions: gradients, Jacobians and Hessians, and their products with vectors.

None of these touches any tensor's `grad`. Where a function has several inputs, pass a tuple.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.core.creation import tensor, zeros
from minigrad.core.graph import GraphError, Node, walk
from minigrad.core.modes import enable_grad, mode
from minigrad.core.tensors import Tensor, find_gradients
from minigrad.ops.shapes import identity, stack

Function = Callable[..., Any]


def gradients(
    output: Tensor, inputs: Sequence[Tensor], grad: Any = None, create_graph: bool = False
) -> list[Tensor]:
    """d output / d input for each of these tensors, leaves or not. The graph is left as it was."""
    if not all(x.requires_grad for x in inputs):
        raise GraphError("gradients: an input was made without requires_grad=True")
    if not output.requires_grad:
        raise GraphError("gradients: the output has no graph. Was it computed under no_grad()?")
    return _vjp(output, inputs, grad, create_graph)


def _vjp(
    output: Tensor, inputs: Sequence[Tensor], grad: Any = None, create_graph: bool = False
) -> list[Tensor]:
    """`gradients`, for an output that we recorded ourselves: with no graph, it is a constant."""
    vertices = [x.node or x for x in inputs]
    found = find_gradients(output, grad, True, create_graph, set(vertices))
    return [
        found[vertex] if vertex in found else zeros(x.shape, dtype=x.dtype, device=x.device)
        for x, vertex in zip(inputs, vertices, strict=True)
    ]


class _Call:
    """f(*inputs), recorded so that it can be differentiated by its inputs."""

    def __init__(self, f: Function, inputs: Any) -> None:
        self.several = isinstance(inputs, tuple)
        given = inputs if self.several else (inputs,)
        leaves = [x if _needs_grad(x) else tensor(x, requires_grad=True) for x in given]
        with enable_grad():
            # Fresh nodes, so that f's other routes to the same tensor count as constants.
            self.inputs = [identity(x) for x in leaves]
            self.output = f(*self.inputs)
        if not isinstance(self.output, Tensor):
            raise TypeError(f"the function must return a tensor, not {type(self.output).__name__}")
        # If anything else behind the output needs a gradient, someone may differentiate ours.
        ours = {leaf for leaf, x in zip(leaves, given, strict=True) if leaf is not x}
        self.nested = mode.get().recording and any(
            not isinstance(vertex, Node) and vertex.requires_grad and vertex not in ours
            for vertex in walk(self.output.node or self.output)
        )

    def backward(self, grad: Any = None) -> list[Tensor]:
        return _vjp(self.output, self.inputs, grad, self.nested)

    def value(self) -> Tensor:
        return self.output if self.nested else self.output.detach()

    def like_inputs(self, results: Sequence[Any]) -> Any:
        return tuple(results) if self.several else results[0]


def _needs_grad(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def grad(f: Function, argnums: int | tuple[int, ...] = 0) -> Function:
    """The gradient of a scalar function by the arguments numbered. `grad(grad(f))` works too."""
    positions = argnums if isinstance(argnums, tuple) else (argnums,)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        def of_chosen(*chosen: Tensor) -> Any:
            filled = list(args)
            for position, x in zip(positions, chosen, strict=True):
                filled[position] = x
            return f(*filled, **kwargs)

        results = _Call(of_chosen, tuple(args[position] for position in positions)).backward()
        return tuple(results) if isinstance(argnums, tuple) else results[0]

    return gradient


def jacobian(f: Function, inputs: Any = None) -> Any:
    """J[i..., j...] = d f(x)[i...] / d x[j...]. With no inputs, the function that gives it."""
    if inputs is None:
        return functools.partial(jacobian, f)
    call = _Call(f, inputs)
    shape, size = call.output.shape, call.output.size
    rows = [call.backward(np.eye(1, size, i).reshape(shape)) for i in range(size)]
    columns = zip(call.inputs, zip(*rows, strict=True), strict=True)
    return call.like_inputs([stack(row).reshape(shape + x.shape) for x, row in columns])


def hessian(f: Function, inputs: Any = None) -> Any:
    """H[i..., j...] = d² f(x) / d x[i...] d x[j...]: the Jacobian of the gradient."""
    if inputs is None:
        return functools.partial(hessian, f)
    if isinstance(inputs, tuple):
        return tuple(jacobian(grad(f, i), inputs) for i in range(len(inputs)))
    return jacobian(grad(f), inputs)


def _vjp_of_vjp(call: _Call, u: Any, by: Sequence[Tensor], vectors: Any) -> list[Tensor]:
    """The derivative of (Jᵀu) · v by some tensors, where J is the call's Jacobian."""
    vectors = vectors if call.several else (vectors,)
    if len(vectors) != len(call.inputs):
        raise ValueError(f"{len(vectors)} vectors for {len(call.inputs)} inputs")
    nested = call.nested or (mode.get().recording and any(map(_needs_grad, vectors)))
    with enable_grad():
        product: Any = 0
        for g, v in zip(_vjp(call.output, call.inputs, u, True), vectors, strict=True):
            v = v if isinstance(v, Tensor) else tensor(v, dtype=g.dtype, device=g.device)
            if v.shape != g.shape:
                raise ValueError(f"a vector of shape {v.shape} for an input of shape {g.shape}")
            product = product + (g * v).sum()
    return _vjp(product, by, create_graph=nested)


def jvp(f: Function, inputs: Any, vectors: Any) -> tuple[Tensor, Tensor]:
    """f(x) and J v. Since (Jᵀu) · v = u · (J v), a second reverse pass, by u, gives it."""
    call = _Call(f, inputs)
    out = call.output
    u = zeros(out.shape, dtype=out.dtype, device=out.device, requires_grad=True)
    return call.value(), _vjp_of_vjp(call, u, [u], vectors)[0]


def hvp(f: Function, inputs: Any, vectors: Any) -> tuple[Tensor, Any]:
    """f(x) and H v for a scalar function: the gradient of (∇f · v), with no H ever formed."""
    call = _Call(f, inputs)
    return call.value(), call.like_inputs(_vjp_of_vjp(call, None, call.inputs, vectors))
