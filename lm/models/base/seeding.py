"""Random numbers that a seed fixes, whatever the caller has drawn."""

import contextlib
from collections.abc import Iterator

import minigrad as mg


@contextlib.contextmanager
def fork_rng(seed: int) -> Iterator[None]:
    """Seed minigrad inside the block, and leave the caller's random numbers as they were."""
    before = mg.get_rng_state()
    mg.seed(seed)
    try:
        yield
    finally:
        mg.set_rng_state(before)
