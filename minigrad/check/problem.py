"""What the checker sees of any function: arrays in, arrays out, and a claimed backward pass."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from minigrad.core.creation import get_rng_state, set_rng_state

Arrays = list[np.ndarray]


@dataclass(frozen=True)
class Problem:
    """Both functions take float64 arrays on the host, and must leave them as they are.

    The outputs are treated as one flat vector. Any element of it that is not finite at `arrays`
    is left out, so that an op can be rechecked on, say, logits masked with -inf.
    """

    names: list[str]
    arrays: Arrays
    forward: Callable[[Arrays], Arrays]
    backward: Callable[[Arrays, Arrays], list[Any]]  # (arrays, a gradient for each output)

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

    def change(self, i: int, places: Any, amounts: Any) -> np.ndarray:
        """f(x + δ) - f(x), where δ adds the amounts at these flat places of input i."""
        moved = np.array(self.arrays[i])
        moved.reshape(-1)[places] += amounts
        try:
            values = flat(self.forward([*self.arrays[:i], moved, *self.arrays[i + 1 :]]))
            return np.where(self.finite, values - self.values, 0)
        except (ArithmeticError, ValueError):  # outside f's domain, or its output changed shape
            return np.full(self.values.shape, np.nan)

    def gradients(self, upstream: np.ndarray) -> list[Any]:
        """The claimed gradient of upstream · f, by each input."""
        parts = np.split(upstream, np.cumsum([out.size for out in self.outputs])[:-1])
        shaped = [part.reshape(out.shape) for part, out in zip(parts, self.outputs, strict=True)]
        return self.backward(self.arrays, shaped)

    def upstream(self, rng: np.random.Generator) -> np.ndarray:
        """A random gradient for the outputs. With all ones, softmax's rule could return zeros."""
        return signed(rng, len(self.values)) * self.finite

    def nearby(self, rng: np.random.Generator) -> Problem:
        """The same problem a few percent away, with every sign kept and every tie broken."""
        shifts = [rng.uniform(0.01, 0.1, x.shape) for x in self.arrays]
        moved = [np.where(x, x * (1 - s), s) for x, s in zip(self.arrays, shifts, strict=True)]
        return replace(self, arrays=moved)

    def tamed(self) -> Problem:
        """The same problem with no element beyond ±1, where nothing has saturated."""
        return replace(self, arrays=[np.asarray(x / magnitude(x)) for x in self.arrays])


def magnitude(x: np.ndarray) -> float:
    """The size of the largest finite element, or 1 if that is more."""
    return float(np.abs(x[np.isfinite(x)]).max(initial=1))


def flat(arrays: Arrays) -> np.ndarray:
    return np.concatenate([array.reshape(-1) for array in arrays], dtype=np.float64)


def signed(rng: np.random.Generator, size: int) -> np.ndarray:
    """Random numbers of both signs, none so small that it would hide what it multiplies."""
    return rng.uniform(0.5, 1.5, size) * rng.permutation(np.arange(size) % 2 * 2 - 1)


def position(place: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """A flat place as an index."""
    return tuple(int(i) for i in np.unravel_index(place, shape))


@contextmanager
def frozen_randomness() -> Iterator[Callable[[], None]]:
    """Gives a function that rewinds minigrad's, NumPy's and Python's generators to this moment."""
    ours, numpys, pythons = get_rng_state(), np.random.get_state(), random.getstate()

    def rewind() -> None:
        set_rng_state(ours)
        np.random.set_state(numpys)
        random.setstate(pythons)

    try:
        yield rewind
    finally:
        rewind()
