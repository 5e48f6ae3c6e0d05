"""The global random generators: minigrad's, NumPy's, Python's and, if it is loaded, PyTorch's.

A function with dropout has a derivative only for a fixed mask. So every forward pass of a check
starts from the same state. A backward pass doesn't, since it won't in training either.
"""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad.core.random import get_rng_state, seed, set_rng_state


@contextmanager
def frozen_randomness() -> Iterator[Callable[[], None]]:
    """Gives a function that rewinds the generators to this moment. They are rewound on exit too."""
    ours, numpys, pythons = get_rng_state(), np.random.get_state(), random.getstate()
    torchs = [(generator, generator.get_state()) for generator in _torch_generators()]

    def rewind() -> None:
        set_rng_state(ours)
        np.random.set_state(numpys)
        random.setstate(pythons)
        for generator, state in torchs:
            generator.set_state(state)

    try:
        yield rewind
    finally:
        rewind()


def reseed(value: int) -> None:
    value += 1 << 31  # far from the small seeds that a forward pass may have started from
    seed(value)
    np.random.seed(value)
    random.seed(value)
    for generator in _torch_generators():
        generator.manual_seed(value)


def has_drawn_since(value: int) -> bool:
    """Whether any generator was used after `reseed(value)`."""
    now = _states()
    reseed(value)
    return now != _states()


def _states() -> tuple[Any, ...]:
    torchs = [generator.get_state().tolist() for generator in _torch_generators()]
    return get_rng_state(), np.random.random(), random.getstate(), torchs  # a draw shows its state


def _torch_generators() -> list[Any]:
    torch = sys.modules.get("torch")
    return [torch.default_generator, *torch.cuda.default_generators] if torch else []
