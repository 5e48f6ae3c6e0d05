"""What the checker sees of any function: arrays in, arrays out, and a claimed backward pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from minigrad import backend
from minigrad.core.tensors import Tensor

Arrays = list[np.ndarray]


@dataclass(frozen=True)
class Problem:
    """Both functions take float64 arrays on the host, and must leave them as they are.

    The outputs are treated as one flat vector. Any element of it that is not finite at `arrays`
    is left out, so that an op can be rechecked on, say, logits masked with -inf.

    `backward(arrays, upstreams, seed)` is the vector-Jacobian product (VJP): given a gradient for
    each output, it returns one for each input. It runs the forward pass, and then reseeds the
    random generators for the backward pass. In place of a gradient may stand None, or an error.
    """

    names: list[str]
    arrays: Arrays
    forward: Callable[[Arrays], Arrays]
    backward: Callable[[Arrays, Arrays, int], list[Any]]

    @cached_property
    def outputs(self) -> Arrays:
        return self.forward(self.arrays)

    @cached_property
    def finite(self) -> np.ndarray:
        return np.isfinite(flat(self.outputs))

    @cached_property
    def values(self) -> np.ndarray:
        return np.where(self.finite, flat(self.outputs), 0)

    @cached_property
    def epsilon(self) -> float:
        """The relative size of one rounding error in the outputs."""
        floats = [out.dtype for out in self.outputs if out.dtype.kind == "f"]
        return max(float(np.finfo(dtype).eps) for dtype in [np.dtype(float), *floats])

    def change(self, i: int, moved: np.ndarray) -> np.ndarray:
        """How much each output changes when input i is replaced by `moved`."""
        try:
            values = flat(self.forward([*self.arrays[:i], moved, *self.arrays[i + 1 :]]))
            return np.where(self.finite, values - self.values, 0)
        except (ArithmeticError, ValueError, RuntimeError):  # outside f's domain, or a new shape
            return np.full(self.values.shape, np.nan)

    def depends_on(self, i: int) -> bool:
        x = self.arrays[i]
        nudge = 0.01 * signed(np.random.default_rng(0), x.size).reshape(x.shape)
        return bool(self.change(i, x + nudge * np.maximum(abs(x), 1)).any())

    def gradients(self, upstream: np.ndarray, seed: int = 0) -> list[Any]:
        """The claimed gradient of upstream · f, by each input."""
        parts = np.split(upstream, np.cumsum([out.size for out in self.outputs])[:-1])
        shaped = [part.reshape(out.shape) for part, out in zip(parts, self.outputs, strict=True)]
        return self.backward(self.arrays, shaped, seed)

    def upstream(self, rng: np.random.Generator) -> np.ndarray:
        """A random gradient for the outputs. With all ones, softmax's VJP would be zero."""
        return signed(rng, len(self.values)) * self.finite

    def nearby(self, rng: np.random.Generator) -> Problem:
        """The same problem a few percent away, with every sign kept and every tie broken."""
        shifts = [rng.uniform(0.01, 0.1, x.shape) for x in self.arrays]
        moved = [np.where(x, x * (1 - s), s) for x, s in zip(self.arrays, shifts, strict=True)]
        return replace(self, arrays=moved)

    def unit_sized(self) -> Problem:
        """The same problem with its inputs scaled into [-1, 1], where nothing saturates."""
        return replace(self, arrays=[np.asarray(x / magnitude(x)) for x in self.arrays])


class Differentiable(Protocol):
    """A call of a function that differentiates itself: minigrad's, PyTorch's or JAX's."""

    def problem(self) -> Problem: ...

    def derivative(self, upstreams: Arrays) -> Differentiable:
        """The backward pass as a function of the inputs and of its upstream gradients."""

    def suspects(self) -> Iterable[Suspect]:
        """The ops inside that might be at fault, oldest first."""


class Suspect(NamedTuple):
    """One call of an op within a function."""

    name: str
    alone: Callable[[Callable[[], None]], Differentiable]  # given `rewind`, the op on its own
    source: Callable[[str | None], str | None]  # where its VJP for an argument is written
    called_at: str | None
    built_in: bool = False


def as_numpy(value: Any) -> Any:
    """Another library's array, such as PyTorch's or JAX's, as NumPy's. All else stays as it is."""
    ours = isinstance(value, Tensor | np.generic | type) or backend.is_array(value)
    if ours or not hasattr(value, "__array__"):
        return value
    return np.asarray(value.detach() if hasattr(value, "detach") else value)


def on_host(value: Any) -> np.ndarray:
    """A copy of any array of real numbers, as NumPy's."""
    array = backend.copy_to(backend.raw(as_numpy(value)), "cpu")
    if array.dtype.kind not in "fiub":
        raise TypeError(f"expected an array of real numbers, not {type(value).__name__}")
    return array


def is_floats(value: Any) -> bool:
    return backend.is_array(value) and value.dtype.kind == "f"


def separately(vjp: Callable[[list[int]], list[Any]], count: int) -> list[Any]:
    """`vjp(chosen)` gives the chosen inputs' gradients. If it raises, find out for which inputs."""
    try:
        return vjp(list(range(count)))
    except Exception:
        found: list[Any] = []
        for i in range(count):
            try:
                found += vjp([i])
            except Exception as error:
                found.append(error)
        if all(isinstance(each, Exception) for each in found):
            raise
        return found


def magnitude(x: np.ndarray) -> float:
    """The size of the largest finite element, or 1 if that is more."""
    return float(np.abs(x[np.isfinite(x)]).max(initial=1))


def flat(arrays: Arrays) -> np.ndarray:
    return np.concatenate([array.reshape(-1) for array in arrays], dtype=np.float64)


def signed(rng: np.random.Generator, size: int) -> np.ndarray:
    """Random numbers of both signs, and none near 0, which would hide a wrong factor."""
    return rng.uniform(0.5, 1.5, size) * rng.permutation(np.arange(size) % 2 * 2 - 1)


def position(place: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """An index into the flattened array, as an index into an array of this shape."""
    return tuple(int(i) for i in np.unravel_index(place, shape))
