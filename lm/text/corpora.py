"""The named corpora: where each comes from, how it splits, and how it is usually read."""

import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lm.text.downloads import fetch

BUILT_IN = "builtin"
SPLITS = ("train", "valid", "test")


@dataclass(frozen=True)
class Corpus:
    """A named corpus. `read` gives the text of each split; the rest are its defaults."""

    read: Callable[[], dict[str, str]]
    tokens: str
    unit: str | None = None  # None: lines for a counted model of words, otherwise a stream
    min_count: int | None = None
    line_tokens: bool = True
    count_all_splits: bool = False  # whether the vocabulary comes from the held-out text too


def _built_in() -> dict[str, str]:
    """Python's language reference, which every installation holds for `help()`."""
    from pydoc_data.topics import topics

    # Topics quote one another. A repeated paragraph would be both trained on and held out.
    paragraphs = (p.strip("\n") for _, topic in sorted(topics.items()) for p in topic.split("\n\n"))
    distinct = {" ".join(paragraph.split()): paragraph for paragraph in paragraphs}
    return _three_ways([p + "\n\n" for words, p in distinct.items() if words], held_out=0.05)


def _shakespeare() -> dict[str, str]:
    text = fetch("tinyshakespeare.txt").read_text("utf-8")
    return {"train": text[:1_003_854], "valid": text[1_003_854:]}


def _names() -> dict[str, str]:
    names = sorted(set(fetch("names.txt").read_text("utf-8").split()))
    np.random.RandomState(0).shuffle(names)  # NumPy promises never to change this generator
    return _three_ways([name + "\n" for name in names], held_out=0.1)


def _ptb() -> dict[str, str]:
    return {split: fetch(f"ptb.{split}.txt").read_text("utf-8") for split in SPLITS}


def _brown() -> dict[str, str]:
    """The words without their tags, split by count as in Bengio et al. (2003)."""
    with zipfile.ZipFile(fetch("brown.zip")) as archive:
        names = sorted(n for n in archive.namelist() if re.fullmatch(r"brown/c[a-r]\d\d", n))
        tagged = "\n".join(archive.read(name).decode("ascii") for name in names)
    lines = (line.split() for line in re.sub(r"/[^\s/]*(?=\s|$)", "", tagged).split("\n"))
    text = "".join(" ".join(words) + "\n" for words in lines if words)
    word_ends = 1 + np.flatnonzero(np.frombuffer(text.encode(), np.uint8) <= ord(" "))
    valid, test = word_ends[[800_000 - 1, 1_000_000 - 1]]
    return {"train": text[:valid], "valid": text[valid:test], "test": text[test:]}


def _three_ways(parts: list[str], held_out: float) -> dict[str, str]:
    """Keep the last `held_out` of the parts for testing, and as many before for validation."""
    n = round(held_out * len(parts))
    pieces = parts[: -2 * n], parts[-2 * n : -n], parts[-n:]
    return {split: "".join(piece) for split, piece in zip(SPLITS, pieces, strict=True)}


CORPORA = {
    BUILT_IN: Corpus(_built_in, "word"),
    "shakespeare": Corpus(_shakespeare, "char", "stream"),
    "names": Corpus(_names, "char", "line"),
    "ptb": Corpus(_ptb, "word"),
    "brown": Corpus(
        _brown, "word", "stream", min_count=4, line_tokens=False, count_all_splits=True
    ),
}
