"""Hashes of stretches of token ids, by which copies of a line or a passage are recognised."""

from collections.abc import Iterator
from hashlib import blake2b

import numpy as np

from lm.text.tokens import BOUNDARY

BLOCK = 1 << 18  # windows hashed at a time, which bounds the memory


def hash_windows(ids: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """The uint64 hash of each `width` tokens in a row, in blocks. `width` is a power of 2.

    Each round joins two hashes of n tokens into one of 2n. A short text is padded to one window.
    """
    for start in range(0, max(len(ids) - width + 1, 1), BLOCK):
        block = ids[start : start + BLOCK + width - 1]
        hashes = np.zeros(max(len(block), width), np.uint64)
        hashes[: len(block)] = block + 1
        n = 1
        while n < width:
            hashes = (hashes[:-n] * 0x9E3779B97F4A7C15 + hashes[n:]) * 0xBF58476D1CE4E5B9
            hashes ^= hashes >> 31
            n *= 2
        yield hashes


def hash_pieces(ids: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The uint64 hash of each ids[cuts[i] : cuts[i + 1]], with or without a final line break."""
    ids = np.ascontiguousarray(ids, "<i4")
    stops = cuts[1:] - (ids[cuts[1:] - 1] == BOUNDARY) if len(ids) else cuts[1:]
    pieces = (ids[a:b].data for a, b in zip(cuts[:-1], stops, strict=True))
    digests = (blake2b(piece, digest_size=8).digest() for piece in pieces)
    return np.fromiter(map(int.from_bytes, digests), np.uint64, len(cuts) - 1)


def line_cuts(ids: np.ndarray) -> np.ndarray:
    """Where each line starts, and then where the text ends."""
    return np.concatenate([[0], np.flatnonzero(ids[:-1] == BOUNDARY) + 1, [len(ids)]])
