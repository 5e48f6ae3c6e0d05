"""Recognising a model's training text later, without keeping it, so `mix` can refuse to fit on it.

Every passage of 128 tokens is hashed, and the smallest hashes are kept: a fair sample of the
passages, of which another text's own small hashes can be checked against (a bottom-k sketch).
"""

import numpy as np

PASSAGE = 128  # long enough that unrelated texts share almost none
KEPT = 1024
BLOCK = 1 << 18  # passages hashed at a time, which bounds the memory


def fingerprint(ids: np.ndarray) -> np.ndarray:
    """The smallest distinct hashes of a text's passages, in order: uint64 (at most KEPT,)."""
    kept = np.zeros(0, np.uint64)
    for start in range(0, max(len(ids) - PASSAGE + 1, 1), BLOCK):
        hashes = _hash_passages(ids[start : start + BLOCK + PASSAGE - 1])
        if len(kept) == KEPT:
            hashes = hashes[hashes < kept[-1]]
        merged = np.sort(np.concatenate([kept, hashes]))
        kept = np.concatenate([merged[:1], merged[1:][merged[1:] != merged[:-1]]])[:KEPT]
    return kept


def share_seen(training: np.ndarray, text: np.ndarray) -> float:
    """From two fingerprints, about what share of the text's passages were in the training text."""
    if len(training) == KEPT:
        text = text[text <= training[-1]]  # above this, the training text's hashes weren't kept
    return float(np.isin(text, training).mean()) if len(text) else 0.0


def _hash_passages(ids: np.ndarray) -> np.ndarray:
    """Each round joins two hashes of n tokens into one of 2n. A short text is padded to one."""
    hashes = np.zeros(max(len(ids), PASSAGE), np.uint64)
    hashes[: len(ids)] = ids + 1
    width = 1
    while width < PASSAGE:
        hashes = (hashes[:-width] * 0x9E3779B97F4A7C15 + hashes[width:]) * 0xBF58476D1CE4E5B9
        hashes ^= hashes >> 31
        width *= 2
    return hashes
