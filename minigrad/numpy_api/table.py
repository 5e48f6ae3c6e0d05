"""How a function is entered in the table, and what becomes of a call that the table can't take."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.core.modes import mode
from minigrad.core.tensors import NUMPY, Tensor


class Unsupported(Exception):
    """Our version lacks this way to call the function. The message names it: "ord=2"."""


def implements(*functions: Callable) -> Callable[[Callable], Callable]:
    """Declare our version of NumPy's functions. Its arguments have NumPy's names and order."""

    def declare(ours: Callable) -> Callable:
        spec = inspect.getfullargspec(inspect.unwrap(ours))
        names = {*spec.args, *spec.kwonlyargs}

        def call(function: Callable, args: tuple, kwargs: dict) -> Any:
            given = {k: v for k, v in kwargs.items() if k in names or v is not None}
            try:
                if unknown := () if spec.varkw else given.keys() - names:
                    raise Unsupported(f"{min(unknown)}=")
                if len(args) > len(spec.args) and not spec.varargs:
                    raise Unsupported(f"{len(args)} positional arguments")
                if not all(map(_is_real, args)):
                    raise Unsupported("operands that are not real numbers")
                return ours(*args, **given)
            except Unsupported as error:
                how = f" with {error}"
            return on_values(function, args, kwargs, how)

        NUMPY.update(dict.fromkeys(functions, call))
        return ours

    return declare


def _is_real(arg: Any) -> bool:
    """Whether a tensor could hold it, if it is an array or a number."""
    if isinstance(arg, np.ndarray | np.generic):
        return arg.dtype.kind in "fiub"
    return not isinstance(arg, complex)


def on_values(function: Callable, args: tuple, kwargs: dict, how: str = "") -> Any:
    """Leave a call to NumPy, unless a gradient would be lost. It gets copies of the values."""
    given: list[tuple[Tensor, np.ndarray]] = []

    def values(arg: Any) -> Any:
        if type(arg) in (list, tuple):
            return type(arg)(values(part) for part in arg)
        if not isinstance(arg, Tensor):
            return arg
        if arg.requires_grad and mode.get().recording:
            raise TypeError(
                f"minigrad has no derivative for {_name(function)}{how}, so it would cut this "
                "tensor from the graph. Write it with other functions, give its derivative with "
                "mg.op, or detach() the tensor if you need no gradient"
            )
        given.append((arg, np.asarray(arg)))
        return given[-1][1]

    result = function(*values(args), **{key: values(arg) for key, arg in kwargs.items()})
    if not all(np.array_equal(x.numpy(), after, equal_nan=True) for x, after in given):
        raise TypeError("NumPy can't write into a tensor: assign with tensor[...] = values")
    return result


NUMPY[None] = on_values


def _name(function: Any) -> str:
    """As it is written: np.linalg.svd, np.add.reduceat."""
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{_name(owner)}.{function.__name__}"
    module = "numpy" if function is vars(np).get(function.__name__) else None
    module = module or getattr(function, "__module__", None) or ""
    return f"{module.replace('numpy', 'np')}.{function.__name__}".lstrip(".")


def as_tensors(*operands: Any) -> list[Tensor]:
    """Arrays, numbers and lists become constants, on the device of the first tensor among them."""
    beside = next((x for x in operands if isinstance(x, Tensor)), None)
    if beside is None:
        raise Unsupported("no tensor among its operands")
    return [_as_tensor(x, beside) for x in operands]


def _as_tensor(x: Any, beside: Tensor) -> Tensor:
    if isinstance(x, Tensor):
        return x
    if isinstance(x, list | tuple) and any(isinstance(item, Tensor) for item in x):
        return np.stack(x)  # type: ignore[return-value]
    array = backend.copy_to(x, beside.device)
    if array.dtype.kind not in "fiub":
        raise Unsupported(f"an operand of dtype {array.dtype}")
    widens = not backend.is_array(x) and array.dtype == np.float64 and beside.dtype != np.float64
    return Tensor(array.astype(np.float32) if widens else array)  # as for an op's own operands
