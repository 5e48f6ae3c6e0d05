"""Functions with no gradient to lose. They just answer, whether or not the tensor learns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.core.modes import no_grad
from minigrad.core.tensors import NUMPY, Tensor
from minigrad.numpy_api.table import as_tensors, implements, on_values
from minigrad.ops.shapes import broadcast_to

# Positions, counts and truths are NumPy's own, so they can index a list or be keys of a dict.
OF_ONE_ARRAY: list[Callable] = [np.argmax, np.argmin, np.argsort, np.argpartition, np.argwhere]
OF_ONE_ARRAY += [np.nanargmax, np.nanargmin, np.nonzero, np.flatnonzero, np.count_nonzero]
OF_ONE_ARRAY += [np.isnan, np.isinf, np.isfinite, np.isposinf, np.isneginf, np.signbit]
OF_ONE_ARRAY += [np.any, np.all, np.logical_not, np.isrealobj, np.iscomplexobj]
OF_TWO_ARRAYS: list[Callable] = [np.allclose, np.isclose, np.array_equal, np.array_equiv, np.isin]
OF_TWO_ARRAYS += [np.logical_and, np.logical_or, np.logical_xor]
OF_TWO_ARRAYS += [np.searchsorted, np.digitize, np.result_type]


def _answer(function: Callable, args: tuple, kwargs: dict) -> Any:
    count = 2 if function in OF_TWO_ARRAYS else 1
    arrays = [x.numpy() if isinstance(x, Tensor) else x for x in args[:count]]
    if "out" in kwargs or any(isinstance(x, Tensor) for x in [*args[count:], *kwargs.values()]):
        return no_grad()(on_values)(function, args, kwargs)
    return function(*arrays, *args[count:], **kwargs)


NUMPY.update(dict.fromkeys(OF_ONE_ARRAY + OF_TWO_ARRAYS, _answer))

implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: np.size(np.broadcast_to(0, a.shape), axis))


@implements(np.full_like)
def full_like(a: Tensor, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    """A tensor, so that `total += x` can go on from it."""
    if np.isscalar(fill_value):
        return Tensor(np.full_like(a.array, fill_value, dtype, shape=shape))
    filled = broadcast_to(as_tensors(a, fill_value)[1], a.shape if shape is None else shape)
    return filled.astype(dtype or a.dtype)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Tensor, dtype: Any = None, *, shape: Any = None) -> Tensor:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Tensor, dtype: Any = None, *, shape: Any = None) -> Tensor:
    return full_like(a, 1, dtype, shape=shape)
