"""Recognising a model's training text without storing it, since a perplexity on it means little.

Every line and every passage of 128 tokens is hashed, and the smallest hashes of each kind are kept:
a fair sample, against which another text's own small hashes are checked (a bottom-k sketch). Lines
show a shuffled or thinned copy, and passages one whose lines are enormous.
"""

import numpy as np

from lm.text.hashing import hash_pieces, hash_windows, line_cuts

PASSAGE = 128  # long enough that unrelated texts share almost none
KEPT = {"fingerprint": 1024, "lines": 32_768}  # hashes of passages, and of lines

Fingerprint = dict[str, np.ndarray]  # sorted uint64 hashes, by kind


def fingerprint(ids: np.ndarray, earlier: Fingerprint | None = None) -> Fingerprint:
    """The fingerprint of a text, merged with an `earlier` one of other texts."""
    found = {"fingerprint": _passages(ids), "lines": hash_pieces(ids, line_cuts(ids))}
    return {
        kind: np.union1d(hashes, (earlier or {}).get(kind, hashes[:0]))[: KEPT[kind]]
        for kind, hashes in found.items()
    }


def mostly_seen(training: Fingerprint, ids: np.ndarray) -> bool:
    """Whether a text counts as training data."""
    return share_seen(training, ids) > 0.5


def share_seen(training: Fingerprint, ids: np.ndarray) -> float:
    """About what share of a text was in the training text, by passages or by distinct lines."""
    shares = [0.0]
    if "fingerprint" in training:
        sampled, seen = _look_up(training, "fingerprint", _passages(ids))
        shares.append(seen.sum() / max(sampled.sum(), 1))
    if "lines" in training:
        cuts = line_cuts(ids)
        hashes, first = np.unique(hash_pieces(ids, cuts), return_index=True)
        lengths = np.diff(cuts)[first]
        sampled, seen = _look_up(training, "lines", hashes)
        # Any two texts share a few short lines, and a small sample might hold nothing else.
        shares.append(
            lengths[seen].sum() / max(lengths[sampled].sum(), min(lengths.sum(), PASSAGE), 1)
        )
    return float(max(shares))


def _look_up(training: Fingerprint, kind: str, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which hashes are small enough to have been kept, and which of them were."""
    known = training[kind]
    return (hashes <= known[-1]) | (len(known) < KEPT[kind]), np.isin(hashes, known)


def _passages(ids: np.ndarray) -> np.ndarray:
    kept, most = np.zeros(0, np.uint64), KEPT["fingerprint"]
    for hashes in hash_windows(ids, PASSAGE):
        if len(kept) == most:
            hashes = hashes[hashes < kept[-1]]
        merged = np.sort(np.concatenate([kept, hashes]))
        kept = np.concatenate([merged[:1], merged[1:][merged[1:] != merged[:-1]]])[:most]
    return kept
