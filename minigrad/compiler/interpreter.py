"""What each primitive means, in NumPy. It gives the values that a recording turns out to need."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad import backend
from minigrad.compiler.ir import Graph, Value, ancestors, elementwise
from minigrad.compiler.layouts import Layout, strided


class Hole(NamedTuple):
    """Stands for args[index] among the arguments of a call."""

    index: int  # type: ignore[assignment]


class Call:
    """A NumPy function with all its arguments but the arrays. `part` picks one of its results.

    If those arrays were on the host, it must be called there: CuPy lets a bad index through.
    """

    def __init__(
        self,
        function: Callable,
        args: tuple,
        kwargs: dict,
        part: int | None = None,
        on_host: bool = False,
    ) -> None:
        self.function, self.args, self.kwargs, self.part = function, args, kwargs, part
        self.on_host = on_host
        self.key = (function, repr(args), repr(kwargs), part, on_host)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self.key == other.key

    def __call__(self, arrays: Sequence[np.ndarray]) -> Any:
        arrays = [backend.to_host(array) for array in arrays] if self.on_host else arrays

        def fill(arg: Any) -> Any:
            return arrays[arg.index] if isinstance(arg, Hole) else arg

        result = called(self.function, self.args, self.kwargs, fill)
        return result if self.part is None else result[self.part]


def called(function: Callable, args: tuple, kwargs: dict, fill: Callable[[Any], Any]) -> Any:
    """`function` of the arguments, filled in. NumPy's methods stand for CuPy's too."""
    args, kwargs = map_leaves(fill, args), map_leaves(fill, kwargs)
    if getattr(function, "__objclass__", None) is np.ndarray:
        return getattr(args[0], function.__name__)(*args[1:], **kwargs)
    ufunc = getattr(function, "__self__", None)
    if type(ufunc) is np.ufunc and backend.device_of(args[0]) == "cuda":  # such as add.at
        function = getattr(getattr(backend.cupy(), ufunc.__name__), function.__name__)
    return function(*args, **kwargs)


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """The same lists, tuples and dicts, with everything else in them changed."""
    if type(tree) in (list, tuple):
        return type(tree)([map_leaves(change, part) for part in tree])
    if type(tree) is dict:
        return {key: map_leaves(change, part) for key, part in tree.items()}
    return change(tree)


def evaluate(graph: Graph, wanted: Sequence[Value], known: dict[Value, Any]) -> list[np.ndarray]:
    """The wanted values, given the inputs among those known. Others are dropped once used.

    They are on the host, wherever the inputs are.
    """
    order = ancestors(wanted, known)
    uses = Counter([*wanted, *(arg for value in order for arg in value.args)])
    found = {value: backend.to_host(known[value]) for value in uses if value in known}
    with np.errstate(all="ignore"):
        for value in order:
            found[value] = np.asarray(_compute(graph, value, [found[arg] for arg in value.args]))
            for arg in value.args:
                uses[arg] -= 1
                if not uses[arg]:
                    del found[arg]
    return [found[value] for value in wanted]


def _compute(graph: Graph, value: Value, args: list[np.ndarray]) -> Any:
    match value.op:
        case "const":
            return value.number
        case "data":
            return graph.data[value]
        case "iota":
            return np.arange(value.size, dtype=value.dtype)
        case "view":
            return strided(np.ascontiguousarray(args[0]), value.attr)
        case "reduce":
            ufunc, axes = value.attr
            return getattr(np, ufunc).reduce(args[0], axes, value.dtype, keepdims=True)
        case "scan":
            ufunc, (axis,) = value.attr
            return getattr(np, ufunc).accumulate(args[0], axis, value.dtype)
        case "matmul":
            return args[0] @ args[1]
        case "gather":
            return args[0].ravel()[_positions(value.attr) + args[1]]
        case "scatter":
            total = args[0].flatten()
            np.add.at(total, _positions(value.attr) + args[1], args[2])
            return total.reshape(value.shape)
        case "join":
            covered, places = value.attr
            whole = args[0].flatten() if covered else np.empty(value.size, value.dtype)
            for place, piece in zip(places, args[covered:], strict=True):
                strided(whole, place)[...] = piece
            return whole.reshape(value.shape)
        case "call":
            return value.attr(args)
    return elementwise(value.op, value.dtype, args)


def _positions(layout: Layout) -> np.ndarray:
    grids = np.indices(layout.shape, sparse=True)
    along = [i * stride for i, stride in zip(grids, layout.strides, strict=True)]
    return sum(along, np.array(layout.offset))
