"""Run a function of tensors on a graph of its own, so that it can count as one node of another."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array
from minigrad.core.backward import backpropagate
from minigrad.core.graph import GraphError, walk
from minigrad.core.modes import mode, using
from minigrad.core.tensors import Tensor


def run_with_vjp(function: Callable, args: tuple, values: list, kwargs: dict) -> tuple[Array, Any]:
    """`function(*args)` as a raw array, and its VJP. `values` are the raw `args`."""
    leaves = [
        Tensor(value, arg.requires_grad and mode.get().recording)
        if isinstance(arg, Tensor)
        else value
        for arg, value in zip(args, values, strict=True)
    ]
    with using(observers=()):
        out = function(*leaves, **kwargs)
    if not isinstance(out, Tensor):
        return out, None
    root, ours = out.node or out, set(map(id, leaves))
    if any(isinstance(v, Tensor) and v.requires_grad and id(v) not in ours for v in walk(root)):
        raise GraphError(
            "a tensor that a fused op uses and that learns must be one of its arguments"
        )

    def vjp(grad: Array) -> list[Any]:
        with using(observers=()):
            grads = backpropagate(root, grad, retain=True)
        return [_gradient_of(leaf, grads) for leaf in leaves]

    return backend.raw(out), vjp


def _gradient_of(leaf: Any, grads: dict) -> Array:
    if not isinstance(leaf, Tensor) or not leaf.requires_grad:
        return None
    return grads[leaf] if leaf in grads else np.zeros_like(leaf.array)
