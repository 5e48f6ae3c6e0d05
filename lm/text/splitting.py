"""Holding out part of a text, so that it stands in for text that a model has never seen.

The text is cut into pieces: lines, or in a stream passages. Those with the smallest hashes are held
out. So they come from all over the file, even a sorted one, and copies fall on the same side.
"""

import numpy as np

from lm.text.encoded import LONG_LINE, Text
from lm.text.hashing import hash_pieces, hash_windows, line_cuts

PASSAGES = 20  # about how many are held out of a stream; each cut joins unrelated text
LONGEST_PASSAGE = 2000  # tokens, on average
WINDOW = 16  # the tokens that decide whether a passage ends among them


def split(text: Text, share: float, spare: np.ndarray | None = None) -> tuple[Text, Text]:
    """The text without about `share` of it, and that share. Both keep the order of the text.

    If any token is marked in `spare` (len(text),), only such tokens are held out.
    """
    chosen = choose(text, share, spare if spare is not None and spare.any() else None)
    if chosen is None:
        return text.split_end(share)
    cuts, held = chosen
    return text.part(cuts, ~held, text.name), text.part(cuts, held, f"{text.name} (held out)")


def choose(
    text: Text, share: float, spare: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray] | None:
    """The cuts between pieces, and which pieces to hold out. None if too few are distinct."""
    size = share * len(text)
    cuts = _cuts(text, size)
    if spare is not None:
        cuts = np.union1d(cuts, np.flatnonzero(spare[1:] != spare[:-1]) + 1)
    _, kinds = np.unique(hash_pieces(text.ids, cuts), return_inverse=True)
    tokens = np.bincount(kinds, np.diff(cuts))  # in all copies of a piece, in order of hash
    copies = np.bincount(kinds)
    # Train on a piece that recurs very often, and on one so large that it would decide the loss.
    tokens[(copies > 4 * np.median(copies)) | (tokens > size / 2)] = 0
    if spare is not None:
        tokens[kinds[~spare[cuts[:-1]]]] = 0
    taken = (tokens > 0) & (np.cumsum(tokens) - tokens / 2 <= size)
    if tokens[taken].sum() < size / 2 or taken.all():
        return None if spare is None else (cuts, spare[cuts[:-1]])
    return cuts, taken[kinds]


def _cuts(text: Text, size: float) -> np.ndarray:
    """Where each piece starts, and then where the text ends.

    This is content-defined chunking: a passage starts where the hash of the next few tokens is a
    multiple of `span`, and so at the same places in every copy.
    """
    span = int(np.clip(size / PASSAGES, WINDOW, LONGEST_PASSAGE))
    opening = next(hash_windows(text.ids[:WINDOW], WINDOW))[0]  # where a second copy would start
    hashes = hash_windows(text.ids, WINDOW)
    starts, copies = np.hstack([[h % span == 0, h == opening] for h in hashes])
    copies = np.flatnonzero(copies)
    # A window that runs from one copy into the next has no match at the end of the last copy.
    for back in range(1, WINDOW):
        starts[copies[copies >= back] - back] = False
    starts[-1] &= text.ids[copies[-1] - 1] == text.ids[-1]  # nor has a line break that only ends it
    starts, lines = np.union1d(np.flatnonzero(starts), copies), line_cuts(text.ids)
    line = lines.searchsorted(starts, "right") - 1
    enormous = np.diff(lines)[line] > max(size / 2, LONG_LINE)  # only such a line is ever cut
    starts = np.where(enormous, starts, lines[line])
    return np.union1d(starts, lines if text.unit == "line" else [0, len(text)])
