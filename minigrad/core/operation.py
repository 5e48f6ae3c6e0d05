"""Op: a function on arrays, with its derivative beside it. Calling it on tensors records a node."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np
from numpy import ndarray

from minigrad import backend
from minigrad.backend import Array, DeviceError
from minigrad.core.graph import OPS, Event, GraphError, Node, mode, scope
from minigrad.core.indexing import Sparse
from minigrad.core.tensors import Tensor

Rule = Callable[..., Any]
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_PLAIN = {int, float, bool, str, tuple, type(None)}


class Op:
    """See `op`. Given only raw arrays it is just `forward`, so rules made of ops run on both."""

    def __init__(self, forward: Callable[..., Array]) -> None:
        functools.update_wrapper(self, forward)
        self.forward = forward
        self.name = forward.__name__.strip("_")
        self.rule: Rule | None = None  # gives every input's gradient at once
        self.rules: dict[int, Rule] = {}  # or one for each input, by position
        parameters = inspect.signature(forward).parameters.values()
        self.names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self.rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None)
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.keywords = {k: v for k, v in self.defaults.items() if k not in self.names}
        self.arity = -1 if self.keywords else len(self.names)
        ours = forward.__module__.startswith(("minigrad.core.", "minigrad.ops."))
        self.built_in = ours and self.name not in OPS  # `op(exp.forward)` must not replace exp
        if self.built_in:
            OPS[self.name] = self

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __reduce__(self) -> str:
        return self.forward.__qualname__  # copied and pickled by name, like any function

    def backward(self, rule: Rule) -> Rule:
        """Declare `rule(grad, out, *args)`, which returns a gradient for each input, in order."""
        self.rule = rule
        return rule

    def backward_for(self, *names: str) -> Callable[[Rule], Rule]:
        """Declare the rule for some inputs alone. It runs only for those that need a gradient."""

        def declare(rule: Rule) -> Rule:
            for name in names:
                if name not in self.names:
                    raise ValueError(f"{self.name} has no argument {name!r}, only {self.names}")
                self.rules[self.names.index(name)] = rule
            return rule

        return declare

    def argument(self, i: int) -> str:
        """The name of the argument at this position."""
        return self.names[i] if i < len(self.names) else f"{self.rest}[{i - len(self.names)}]"

    # Forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != self.arity:
            args, kwargs = self._bind(args, kwargs)
        return self.apply(args, kwargs)

    def apply(self, args: tuple, kwargs: dict) -> Any:
        """Run the op on all its arguments, and record it if any of them needs a gradient."""
        for first in args:
            if isinstance(first, Tensor):
                break
        else:
            if list in map(type, args):
                args = tuple(np.array(arg) if type(arg) is list else arg for arg in args)
            return self._run(args, kwargs)[0]

        recording, _, observers = mode.get()
        arrays, parents, needed = [], [], False
        for arg in args:
            parent = None
            if isinstance(arg, Tensor):
                if arg is not first and type(arg.array) is not type(first.array):
                    raise DeviceError(
                        f"{self.name}: one tensor is on {first.device} and another on "
                        f"{arg.device}. Move one with .to({first.device!r})"
                    )
                if arg.requires_grad:
                    parent, needed = arg.node or arg, recording
                elif arg._name is not None:
                    parent = arg
                arg = arg.array
            elif type(arg) not in _PLAIN:
                arg = _constant(arg, first)
            arrays.append(arg)
            parents.append(parent)

        started = perf_counter() if observers else 0.0
        out, saved = self._run(arrays, kwargs)
        if type(out) is not ndarray or out.dtype is not FLOAT32:
            out = self._tidy(out, arrays)
            needed = needed and out.dtype.kind == "f"  # comparisons have no derivative
        node = Node(self, arrays, kwargs, parents, out, saved, scope.get()) if needed else None
        for observer in observers:
            observer(Event("forward", self, node, arrays, [out], None, started))
        return Tensor(out, needed, node)

    def _bind(self, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        """Put every argument that can be positional in its place, and fill in the defaults."""
        for name in self.names[len(args) :]:
            if name not in kwargs and name not in self.defaults:
                raise TypeError(f"{self.name}: the argument {name} is missing")
            args += (kwargs.pop(name) if name in kwargs else self.defaults[name],)
        for name, value in kwargs.items():
            if isinstance(value, Tensor):
                raise TypeError(f"{self.name}: {name} is an option, and can't be a tensor")
        return args, self.keywords | kwargs

    def _run(self, arrays: Sequence, kwargs: dict) -> tuple[Array, Any]:
        try:
            if self.built_in and not kwargs:
                return self.forward(*arrays), None
            return self.forward(*(arrays if self.built_in else _copies(arrays)), **kwargs), None
        except (ValueError, IndexError, TypeError, MemoryError) as error:
            raise self._explained(error, arrays) from None

    def _explained(self, error: Exception, arrays: Sequence) -> Exception:
        """The same kind of error, naming this op and its shapes."""
        kinds = (MemoryError, ValueError, IndexError, TypeError)
        kind = next(kind for kind in kinds if isinstance(error, kind))
        shapes = [f"{self.argument(i)} {a.shape}" for i, a in enumerate(arrays) if _has_shape(a)]
        message = f"{self.name} of {', '.join(shapes[:8]) or 'numbers'}: {str(error).strip()}"
        if kind is MemoryError:
            message += " Out of memory: use a smaller batch or model."
        return kind(message).with_traceback(error.__traceback__)

    def _tidy(self, out: Any, arrays: list) -> Array:
        """The result as an array. NumPy widens float32 * int64 to float64; we don't."""
        if isinstance(out, np.generic | float | int):
            out = backend.xp(*arrays).asarray(out)
        if not backend.is_array(out):
            raise TypeError(
                f"{self.name} must return one array, not a {type(out).__name__}. "
                "Any tensor that it uses must be one of its arguments"
            )
        if out.dtype == FLOAT64 and self.name != "astype":
            for array in arrays:
                if getattr(array, "dtype", FLOAT32) == FLOAT64:
                    return out
            return out.astype(FLOAT32)
        return out

    # Backward

    def gradients(self, node: Node, grad: Array) -> list[Any]:
        """Each argument's share of `grad`, in its shape and dtype, or None if it needs none."""
        recorded = isinstance(grad, Tensor)
        if recorded:
            given = (grad, Tensor(node.out, True, node), *as_tensors(node))
        else:
            given = (grad, node.out, *node.args)
        if not self.built_in:
            given = tuple(_copies(given))
        rules, shares, i = self.rules, [], 0
        together = () if rules else self._all_shares(node, given)
        for parent in node.parents:
            share: Any = None
            if parent is not None and parent.requires_grad:
                if i in rules:
                    share = rules[i](*given, **node.kwargs) if node.kwargs else rules[i](*given)
                elif i < len(together):
                    share = together[i]
                arg = given[2 + i]
                fits = type(share) is type(arg) is ndarray and share.dtype is arg.dtype
                if not fits or share.shape != arg.shape:
                    share = self._fitted(share, node, i, recorded)
            shares.append(share)
            i += 1  # noqa: SIM113 (this loop is hot enough for `enumerate` to show)
        return shares

    def _all_shares(self, node: Node, given: tuple) -> Sequence[Any]:
        """The gradients from a rule for all the inputs. `given` is (grad, out, *args)."""
        if self.rule is None:
            raise GraphError(
                f"{self.name} has no derivative: declare it with @{self.name}.backward"
            )
        return self._listed(self.rule(*given, **node.kwargs), node)

    def _listed(self, shares: Any, node: Node) -> Sequence[Any]:
        """A gradient on its own is the first argument's."""
        if not isinstance(shares, (tuple, list)):
            return (shares,)
        if len(shares) > len(node.args):
            raise GraphError(f"{self.name}: {len(shares)} gradients for {len(node.args)} arguments")
        return shares

    def _fitted(self, share: Any, node: Node, i: int, recorded: bool) -> Any:
        """Undo broadcasting and promotion, and refuse a gradient that still doesn't fit."""
        given = node.args[i]
        if share is None:
            raise GraphError(f"{self.name}: its rule gave no gradient for {self.argument(i)}")
        if given.dtype.kind != "f":
            raise TypeError(f"{self.name}: {self.argument(i)} is {given.dtype}, so has no gradient")
        if type(share) is Sparse:
            return OPS["scatter"](share.values, share.index, share.shape) if recorded else share
        if isinstance(share, Tensor) and not recorded:
            share = share.array
        elif recorded and not isinstance(share, Tensor):
            share = Tensor(backend.copy_to(share, backend.device_of(given)))
        elif not _has_shape(share):
            share = backend.xp(given).asarray(share)
        if share.shape != given.shape:
            if share.shape != node.shape or not _broadcasts(given.shape, node.shape):
                raise GraphError(
                    f"{self.name}: its rule gave a gradient of shape {share.shape} for "
                    f"{self.argument(i)}, of shape {given.shape}"
                )
            share = sum_to(share, given.shape)
        return share if share.dtype == given.dtype else share.astype(given.dtype)


def op(forward: Callable[..., Array]) -> Op:
    """Make a differentiable op from a function on arrays.

        @op
        def cube(x):
            return x**3

        @cube.backward
        def _(grad, out, x):
            return 3 * x**2 * grad

    A rule gets the output's gradient, the output and the op's arguments. Written with operators
    and other ops, it also gives derivatives of every higher order.
    """
    return Op(forward)


def as_tensors(node: Node) -> list[Any]:
    """A node's arguments, with those that need gradients back in their places in the graph."""
    return [
        Tensor(arg, True, parent) if type(parent) is Node else arg if parent is None else parent
        for arg, parent in zip(node.args, node.parents, strict=True)
    ]


def sum_to(grad: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting: an element that was used many times gets the sum of its gradients."""
    if grad.shape == shape:
        return grad
    if backend.is_array(grad) and shape == grad.shape[-1:] and grad.size and all(grad.strides):
        return backend.routines(grad).sum_rows(grad.reshape(-1, *shape))  # a bias: the usual case
    padded = (1,) * (grad.ndim - len(shape)) + shape
    return grad.sum(axis=tuple(i for i, n in enumerate(padded) if n == 1)).reshape(shape)


def _copies(values: Sequence) -> list:
    """For a user's op, so that a line such as `grad[x < 0] = 0` spoils nothing outside it."""
    return [_copy(value) for value in values]


def _copy(value: Any) -> Any:
    if isinstance(value, Tensor):  # one that is being recorded refuses any change
        return value if value.requires_grad else Tensor(value.array.copy())
    return value.copy() if backend.is_array(value) else value


def _broadcasts(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    pairs = zip(small[::-1], large[::-1], strict=False)
    return len(small) <= len(large) and all(a in (1, b) for a, b in pairs)


def _has_shape(value: Any) -> bool:
    return isinstance(getattr(value, "shape", None), tuple) and not isinstance(value, np.dtype)


def _constant(value: Any, beside: Tensor) -> Any:
    """An operand that is no tensor. Arrays are copied, so that none changes under the graph."""
    if isinstance(value, np.generic):
        return value.item()  # a plain number doesn't widen float32
    if isinstance(value, list):
        value = np.array(value)
        if value.dtype == FLOAT64 and beside.dtype != FLOAT64:
            value = value.astype(FLOAT32)
    return backend.copy_to(value, beside.device) if backend.is_array(value) else value
