"""minigrad's random numbers. They are apart from `numpy.random`'s, and the same on every device."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array

# While the compiler records a function it makes the draws, so as to repeat them at every call.
drawer: ContextVar[Callable | None] = ContextVar("drawer", default=None)


@functools.cache
def generator() -> np.random.Generator:
    return np.random.default_rng()


def draw(function: Callable[[np.random.Generator], Any]) -> Any:
    """`function(generator)`. Every use of the generator comes through here."""
    instead = drawer.get()
    return instead(function) if instead else function(generator())


def seed(value: int) -> None:
    """Make initial weights and dropout masks repeatable."""
    set_rng_state(dict(np.random.PCG64(operator.index(value)).state))


def get_rng_state() -> dict[str, Any]:
    """The generator's state, as data that JSON can hold."""
    return draw(lambda rng: dict(rng.bit_generator.state))


def set_rng_state(state: dict[str, Any]) -> None:
    draw(lambda rng: setattr(rng.bit_generator, "state", state))


def random_bits(shape: tuple[int, ...], beside: Array) -> Array:
    """Uniform 32-bit integers, on the device of `beside`.

    This is a counter-based generator: each number is a hash of its position and of a fresh key.
    None waits for the one before it, so a GPU or several cores can make them all at once.
    """
    key = draw(lambda rng: rng.bit_generator.random_raw())
    bits = backend.xp(beside).arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    with np.errstate(over="ignore"):  # the hash relies on products wrapping round
        bits = (bits + key % 2**32) * 0x9E3779B1
        bits = (bits ^ (bits >> 16) ^ (key >> 32)) * 0x21F0AAAD
        bits = (bits ^ (bits >> 15)) * 0x735A2D97
    return bits ^ (bits >> 15)
