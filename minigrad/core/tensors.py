"""Tensor: an array that remembers the op that made it."""

from __future__ import annotations

import copy
import math
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from minigrad import backend
from minigrad.backend import Array
from minigrad.core import versions
from minigrad.core.backward import backpropagate
from minigrad.core.graph import GraphError, Node
from minigrad.core.indexing import prepare_index
from minigrad.core.modes import mode, using

OPS: dict[str, Any] = {}  # the built-in ops by name, entered as they are declared
NUMPY: dict[Any, Callable] = {}  # ours for each of NumPy's functions, and at None for any other
_adding_up = threading.Lock()  # several threads may add to the same `grad`


def _method(name: str) -> Callable[..., Any]:
    """The op of this name, as a method. Ops need Tensor, so Tensor looks them up when called."""
    return lambda *args, **kwargs: OPS[name](*args, **kwargs)


def _numpy(function: Any) -> Callable[..., Any]:
    """NumPy's function, as a method. minigrad/numpy_api makes it out of ops."""
    return lambda *args, **kwargs: function(*args, **kwargs)


def _reflected(name: str) -> Callable[[Tensor, Any], Any]:
    return lambda self, other: OPS[name](other, self)


def _in_place(name: str) -> Callable[[Tensor, Any], Tensor]:
    def update(self: Tensor, other: Any) -> Tensor:
        result = OPS[name](self, other)
        if result.requires_grad and not (self.requires_grad and self.node is None):
            return result  # as in `total += loss`: a new tensor, in the graph
        if result.shape != self.shape or result.dtype.kind != self.dtype.kind:
            raise ValueError(
                f"{name} in place: a result of shape {result.shape} and dtype {result.dtype} "
                f"doesn't fit a tensor of shape {self.shape} and dtype {self.dtype}"
            )
        self[...] = result
        return self

    return update


class Tensor:
    """An array with a place in the computation graph. `mg.tensor` makes one from your data.

    `array` is the NumPy or CuPy array itself, for ops and kernels to read. Change a tensor only
    by assignment (`w[...] = 0`, `w -= step`), so that backward() can tell that you did.
    """

    __slots__ = ("__weakref__", "_name", "array", "grad", "node", "requires_grad")

    def __init__(self, array: Array, requires_grad: bool = False, node: Node | None = None) -> None:
        self.array = array
        self.requires_grad = requires_grad
        self.node = node  # None for a leaf
        self.grad: Any = None
        self._name: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def size(self) -> int:
        return self.array.size

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def device(self) -> str:
        return backend.device_of(self.array)

    @property
    def name(self) -> str | None:
        """The label that drawings and reports use."""
        return self._name

    @name.setter
    def name(self, name: str | None) -> None:
        self._name = name
        if self.node is not None:
            self.node.name = name

    def named(self, name: str) -> Tensor:
        """Set the name within an expression: `h = mg.tanh(a).named("h")`."""
        self.name = name
        return self

    # Gradients

    def backward(
        self, grad: Any = None, retain_graph: bool = False, create_graph: bool = False
    ) -> None:
        """Add d self / d leaf to `leaf.grad`, for every leaf behind this tensor that needs it.

        `grad` is the gradient arriving at this tensor; a single number needs none. The graph's
        values are freed unless it is retained. `create_graph` records this pass too.
        """
        if not self.requires_grad:
            raise GraphError(
                "backward: this tensor depends on none made with requires_grad=True, "
                "or was computed under no_grad()"
            )
        grads = find_gradients(self, grad, retain_graph or create_graph, create_graph)
        with _adding_up, using(recording=create_graph):
            for vertex, gradient in grads.items():
                owner = vertex.watcher() if isinstance(vertex, Node) else vertex
                if owner is not None:
                    owner.grad = gradient if owner.grad is None else owner.grad + gradient

    def retain_grad(self) -> Tensor:
        """Keep this tensor's gradient in `grad`, although it is not a leaf."""
        if self.node is not None:
            self.node.watcher = weakref.ref(self)
        return self

    def detach(self) -> Tensor:
        """The same values, in the same memory, outside the graph."""
        return Tensor(self.array)

    def __deepcopy__(self, memo: dict) -> Tensor:
        """A leaf's copy is a new leaf. A result's copy stays in the graph."""
        made = Tensor.__new__(type(self))
        Tensor.__init__(made, self.array.copy(), self.requires_grad, self.node)
        made._name, made.grad = self._name, copy.deepcopy(self.grad, memo)
        if hasattr(self, "__dict__"):
            vars(made).update(copy.deepcopy(vars(self), memo))
        return made

    def __getstate__(self) -> Any:
        if self.node is not None and self.node.out is not None:
            raise GraphError("a copy or pickle would be cut from the graph: detach() this first")
        return super().__getstate__()

    # Leaving the graph

    def numpy(self) -> np.ndarray:
        """A copy of the values."""
        return backend.copy_to(self.array, "cpu")

    def item(self) -> Any:
        if self.size != 1:
            raise ValueError(f"a tensor of shape {self.shape} is not a single number")
        return self.array.item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(f"an index is one integer, not {self.dtype} of shape {self.shape}")
        return int(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        notes = [np.array2string(self.numpy(), separator=", ", prefix="tensor(")]
        notes += [f"dtype={self.dtype}"] * (self.dtype != np.float32)
        notes += [f"device={self.device!r}"] * (self.device != "cpu")
        notes += [f"name={self.name!r}"] * (self.name is not None)
        if self.requires_grad:
            notes.append(f"op={self.node.op.name}" if self.node else "requires_grad=True")
        return f"tensor({', '.join(notes)})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.requires_grad and mode.get().recording:
            raise TypeError(
                "making an array would cut this tensor from the graph. Join tensors with "
                "np.stack, or take the values out yourself with .numpy()"
            )
        return np.asarray(self.numpy(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        """NumPy calls this for `np.tanh(tensor)` and `array * tensor`."""
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.__array_function__(function, (), args, kwargs)

    def __array_function__(self, function: Callable, types: Any, args: tuple, kwargs: dict) -> Any:
        """And this for its other functions, such as `np.dot`."""
        return NUMPY.get(function, NUMPY[None])(function, args, kwargs)

    # Indexing

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Tensor:
        return OPS["getitem"](self, prepare_index(index, self.array))

    def __setitem__(self, index: Any, value: Any) -> None:
        if mode.get().recording and (self.requires_grad or getattr(value, "requires_grad", False)):
            raise GraphError(
                "a change in place can't be differentiated. Update weights inside "
                "`with mg.no_grad():`; build results with mg.stack, mg.concatenate or mg.where"
            )
        value = backend.copy_to(backend.raw(value), self.device)
        self.array[prepare_index(index, self.array)] = value
        versions.note_change([versions.block(self.array)])

    # Ops

    def reshape(self, *shape: Any) -> Tensor:
        return OPS["reshape"](self, as_tuple(shape))

    def transpose(self, *axes: Any) -> Tensor:
        if axes in ((0, 1), (-2, -1), (0, -1), (-2, 1)):  # PyTorch's way to swap two axes
            raise ValueError(
                f"transpose{axes} lists the new order of all the axes, so it would swap none. "
                f"Use swapaxes{axes}"
            )
        return OPS["transpose"](self, as_tuple(axes) or None)

    def swapaxes(self, first: int, second: int) -> Tensor:
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(axes)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def flatten(self, start: int = 0, end: int = -1) -> Tensor:
        """Make the axes from `start` to `end` into one."""
        shape = self.shape or (1,)
        first, last = normalize_axis_tuple((start, end), len(shape), allow_duplicate=True)
        if first > last:
            raise ValueError(f"flatten: axis {start} of {shape} comes after axis {end}")
        return self.reshape(*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])

    def masked_fill(self, mask: Any, value: Any) -> Tensor:
        """A new tensor, with the value where the mask is true."""
        return OPS["where"](mask, value, self)

    def to(self, device: str) -> Tensor:
        """This tensor on "cpu" or "cuda". Gradients flow back across."""
        return self if device == self.device else OPS["to_device"](self, device)

    astype = _method("astype")
    sum, mean, max, min = map(_method, ["sum", "mean", "max", "min"])
    argmax, cumsum, clip = map(_method, ["argmax", "cumsum", "clip"])
    exp, log, sqrt, abs = map(_method, ["exp", "log", "sqrt", "abs"])
    tanh, sigmoid, relu, softmax = map(_method, ["tanh", "sigmoid", "relu", "softmax"])
    squeeze, unsqueeze, ravel = map(_numpy, [np.squeeze, np.expand_dims, np.ravel])
    var, std, prod, cumprod = map(_numpy, [np.var, np.std, np.prod, np.cumprod])
    dot, trace, diagonal, take = map(_numpy, [np.dot, np.trace, np.diagonal, np.take])
    any, all, argmin, argsort = map(_numpy, [np.any, np.all, np.argmin, np.argsort])
    copy, round = map(_numpy, [np.copy, np.round])

    __neg__, __abs__, __invert__ = _method("negative"), _method("abs"), _method("invert")
    __add__, __radd__, __iadd__ = _method("add"), _reflected("add"), _in_place("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __isub__, __imul__, __itruediv__ = map(_in_place, ["subtract", "multiply", "divide"])
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _method("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _method("power"), _reflected("power")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _reflected("less"), _reflected("less_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")  # type: ignore[assignment]
    __and__ = __rand__ = _method("bitwise_and")
    __or__ = __ror__ = _method("bitwise_or")
    __hash__ = object.__hash__


def as_tuple(given: tuple) -> tuple:
    """Both f(2, 3) and f((2, 3)) mean (2, 3)."""
    return tuple(given[0]) if len(given) == 1 and isinstance(given[0], tuple | list) else given


def find_gradients(
    output: Tensor, grad: Any, retain: bool, create_graph: bool, wanted: Collection[Any] = ()
) -> dict[Any, Tensor]:
    """Backpropagate from `output`, and give the gradients as tensors that share no memory."""
    seed = _seed(output, grad, create_graph)
    with using(recording=create_graph):
        grads = backpropagate(output.node or output, seed, retain, wanted)
        if create_graph:
            return {vertex: gradient * 1 for vertex, gradient in grads.items()}
    # The VJP of a + b, for one, hands the very same array to both a and b.
    taken = {versions.block(seed)}
    for vertex, gradient in grads.items():
        block = versions.block(gradient)
        if block in taken or not (backend.is_array(gradient) and gradient.flags.c_contiguous):
            gradient = backend.copy_to(gradient, backend.device_of(gradient))
        taken.add(block)
        grads[vertex] = Tensor(gradient)
    return grads


def _seed(output: Tensor, grad: Any, create_graph: bool) -> Array:
    """The gradient that a backward pass starts from: a Tensor if that pass is recorded."""
    if grad is None:
        if output.size != 1:
            raise GraphError(
                f"backward: a tensor of shape {output.shape} is not a single number. "
                "Sum it first, or pass a gradient of that shape"
            )
        seed = np.ones_like(output.array)  # ∂L/∂L
    elif not isinstance(grad, Tensor):
        seed = backend.copy_to(grad, output.device, output.dtype)
    else:
        seed = (grad if grad.dtype == output.dtype else grad.astype(output.dtype)).to(output.device)
        seed = seed if create_graph else seed.array
    if seed.shape != output.shape:
        raise ValueError(f"backward: a gradient of shape {seed.shape} for shape {output.shape}")
    return Tensor(seed) if create_graph and not isinstance(seed, Tensor) else seed
