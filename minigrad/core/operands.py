"""Work that every op shares: unwrapping its arguments, and checking its output and gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array, DeviceError
from minigrad.core import versions
from minigrad.core.graph import GraphError, Node
from minigrad.core.indexing import Sparse
from minigrad.core.tensors import Tensor

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# Forward


def bind(op: Any, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    """Put every argument that can be positional in its place, and fill in the defaults."""
    for name in op.names[len(args) :]:
        if name not in kwargs and name not in op.defaults:
            raise TypeError(f"{op.name}: the argument {name} is missing")
        args += (kwargs.pop(name) if name in kwargs else op.defaults[name],)
    for name, value in kwargs.items():
        if isinstance(value, Tensor):
            raise TypeError(f"{op.name}: {name} is an option, and can't be a tensor")
    return args, op.options | kwargs


def unwrap(op: Any, args: tuple) -> tuple[list, list, str | None]:
    """Each argument's raw value and its place in the graph; and the tensors' device, if any."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    if not tensors:
        return [np.array(arg) if type(arg) is list else arg for arg in args], [], None
    values, device = [], tensors[0].device
    parents: list[Any] = []
    for arg in args:
        if not isinstance(arg, Tensor):
            values.append(_constant(arg, tensors[0]))
            parents.append(None)
        elif arg is tensors[0] or arg.device == device:
            values.append(arg.array)
            parents.append(arg.node or (arg if arg.requires_grad or arg.name else None))
        else:
            raise DeviceError(
                f"{op.name}: one tensor is on {device} and another on {arg.device}. "
                f"Move one with .to({device!r})"
            )
    return values, parents, device


def _constant(value: Any, beside: Tensor) -> Any:
    """An operand that is no tensor. Arrays are copied, so that none changes under the graph."""
    if isinstance(value, np.generic):
        return value.item()  # a plain number doesn't widen float32
    if isinstance(value, list):
        value = np.array(value)
        if value.dtype == FLOAT64 and beside.dtype != FLOAT64:
            value = value.astype(FLOAT32)
    return backend.copy_to(value, beside.device) if backend.is_array(value) else value


def as_output(op: Any, out: Any, values: list) -> Array:
    """The result as an array. NumPy widens float32 * int64 to float64; we don't."""
    if isinstance(out, np.generic):  # which is what NumPy gives for a result with no axes
        out = out[...]  # type: ignore[index]
    if not backend.is_array(out):
        if not isinstance(out, float | int):
            raise TypeError(
                f"{op.name} must return one array, not a {type(out).__name__}. "
                "Any tensor that it uses must be one of its arguments"
            )
        out = backend.xp(*values).asarray(out)
    if out.dtype != FLOAT64 or op.moves_values:
        return out
    widened = all(getattr(value, "dtype", FLOAT32) != FLOAT64 for value in values)
    return out.astype(FLOAT32) if widened else out


def explained(error: Exception, op: Any, values: Sequence) -> Exception:
    """The same kind of error, naming the op and its shapes."""
    kinds = (MemoryError, ValueError, IndexError, TypeError)
    kind = next(kind for kind in kinds if isinstance(error, kind))
    shapes = [f"{op.argument(i)} {v.shape}" for i, v in enumerate(values) if backend.is_array(v)]
    cause = getattr(error, "cause", str(error).strip())  # a fused op names itself, not its parts
    advice = " Out of memory: use a smaller batch or model." if kind is MemoryError else ""
    better = kind(f"{op.name} of {', '.join(shapes[:8]) or 'numbers'}: {cause}{advice}")
    vars(better)["cause"] = cause
    return better.with_traceback(error.__traceback__)


def copies(values: Sequence) -> list:
    """For a user's op, so that a line such as `grad[x < 0] = 0` spoils nothing outside it."""

    def copy(value: Any) -> Any:
        if isinstance(value, Tensor):  # one that is being recorded refuses any change
            return value if value.requires_grad else Tensor(value.array.copy())
        return value.copy() if backend.is_array(value) else value

    return [copy(value) for value in values]


# Backward


def check_unchanged(node: Node) -> None:
    """A VJP needs the values just as the forward pass left them."""
    if node.out is None:
        raise GraphError(
            f"{node.op.name}: an earlier backward() freed this graph's values. Pass it "
            "retain_graph=True, or detach() what is carried over from the last step"
        )
    if versions.last_change < node.order:
        return
    for i, value in enumerate([*node.args, node.out]):
        if versions.changed_since(node.order, value):
            what = f"input {node.op.argument(i)}" if i < len(node.args) else "output"
            raise GraphError(
                f"{node.op.name}: its {what}, of shape {value.shape}, was changed in place (by an "
                "assignment or an optimizer step) after the forward pass. Run that pass again"
            )


def as_tensors(node: Node) -> list[Any]:
    """A node's arguments, with those that need gradients back in their places in the graph."""
    return [
        Tensor(arg, True, parent) if type(parent) is Node else arg if parent is None else parent
        for arg, parent in zip(node.args, node.parents, strict=True)
    ]


def listed(node: Node, grads: Any) -> Sequence[Any]:
    """What a VJP returned, as a list. A gradient on its own is the first argument's."""
    if not isinstance(grads, tuple | list):
        return [grads]
    if len(grads) > len(node.args):
        raise GraphError(f"{node.op.name}: {len(grads)} gradients for {len(node.args)} arguments")
    return grads


def checked_gradient(node: Node, i: int, grad: Any, out_grad: Array) -> Any:
    """Unbroadcast a VJP's result to argument i's shape, and cast it to that argument's dtype."""
    op, arg = node.op, node.args[i]
    if grad is None:
        raise GraphError(f"{op.name}: its VJP gave no gradient for {op.argument(i)}")
    if arg.dtype.kind != "f":
        raise TypeError(f"{op.name}: {op.argument(i)} is {arg.dtype}, so has no gradient")
    if not (op.built_in and isinstance(grad, type(out_grad) | Sparse)):
        grad = _like(out_grad, grad, backend.device_of(arg))
    if grad.shape != arg.shape:
        if grad.shape != node.shape or not _broadcasts(arg.shape, node.shape):
            raise GraphError(
                f"{op.name}: its VJP gave a gradient of shape {grad.shape} for "
                f"{op.argument(i)}, of shape {arg.shape}"
            )
        grad = unbroadcast(grad, arg.shape)
    return grad if grad.dtype == arg.dtype else grad.astype(arg.dtype)


def _like(out_grad: Array, grad: Any, device: str) -> Any:
    """The gradient as a Tensor under create_graph, and otherwise as an array of its own."""
    if not isinstance(out_grad, Tensor):
        return backend.copy_to(backend.raw(grad), device)
    return grad if isinstance(grad, Tensor) else Tensor(backend.copy_to(grad, device))


def _broadcasts(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    pairs = zip(small[::-1], large[::-1], strict=False)
    return len(small) <= len(large) and all(a in (1, b) for a, b in pairs)


def unbroadcast(grad: Array, shape: tuple[int, ...]) -> Array:
    """An element that broadcasting used many times gets the sum of its gradients."""
    if grad.shape == shape:
        return grad
    padded = (1,) * (grad.ndim - len(shape)) + shape
    axes = tuple(i for i, n in enumerate(padded) if n == 1)
    summed = grad.sum(axes) if isinstance(grad, Tensor) else accurate_sum(grad, axes, True)
    return summed.reshape(shape)


def accurate_sum(x: Array, axis: Any, keepdims: bool) -> Array:
    """Σ x, added up in float64. In float32, a million terms would lose all but two digits."""
    if x.dtype.kind != "f":
        return x.sum(axis=axis, keepdims=keepdims)
    return x.sum(axis=axis, keepdims=keepdims, dtype=FLOAT64).astype(x.dtype)
