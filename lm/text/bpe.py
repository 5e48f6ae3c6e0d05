"""Byte-pair encoding (Sennrich et al., 2016) on bytes, as in GPT-2, so that no text is unknown.

A text is cut into words, each with the space before it, and a word starts as its bytes. A merge
joins two neighbouring symbols into one. The tokenizers library applies the merges. They are learnt
here, because version 1 of that library has no trainer.
"""

import heapq
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import count, pairwise
from typing import Any

# GPT-2 writes every byte as a visible character: a space is Ġ, and a line break Ċ.
_STAND_INS = map(chr, count(256))
ALPHABET = [c if c.isprintable() and c != " " else next(_STAND_INS) for c in map(chr, range(256))]
_BYTE_OF = {character: byte for byte, character in enumerate(ALPHABET)}

# GPT-2's words: the end of a contraction, letters, digits, other marks, or white space.
WORD = re.compile(r"'(?:[stmd]|re|ve|ll)| ?[^\W\d_]+| ?\d+| ?(?:[^\s\w]|_)+|\s+(?!\S)|\s+")
LONGEST_WORD = 64  # bytes: a longer one is learnt from in parts, as every merge in it rewrites it

Pair = tuple[str, str]


def learn(texts: Mapping[str, int], most: int, min_count: int) -> list[str]:
    """Up to `most` merges, such as "Ġ t", from stretches of text and how often each occurs.

    Each round merges the commonest pair of neighbours, until none occurs `min_count` times.
    Only the words that hold that pair are counted again.
    """
    frequencies = _count_words(texts)
    symbols = {word: list(word) for word in frequencies}
    counts: Counter[Pair] = Counter()
    holders: defaultdict[Pair, set[str]] = defaultdict(set)

    def tally(word: str, sign: int) -> list[Pair]:
        pairs = list(pairwise(symbols[word]))
        for pair in pairs:
            counts[pair] += sign * frequencies[word]
            holders[pair].add(word)
        return pairs

    changed = {pair for word in symbols for pair in tally(word, +1)}
    queue: list[tuple[int, Pair]] = []  # ties go by spelling, not by the order of the text
    merges: list[str] = []
    while len(merges) < most:
        for pair in changed:
            if counts[pair] >= min_count:
                heapq.heappush(queue, (-counts[pair], pair))
        while queue and -queue[0][0] != counts[queue[0][1]]:  # counted again since it was queued
            heapq.heappop(queue)
        if not queue:
            break
        best, changed = heapq.heappop(queue)[1], set()
        merges.append(" ".join(best))
        for word in list(holders[best]):
            changed.update(tally(word, -1))
            symbols[word] = _merge(symbols[word], best)
            changed.update(tally(word, +1))
    return merges


def _count_words(texts: Mapping[str, int]) -> Counter[str]:
    words: Counter[str] = Counter()
    for text, times in texts.items():
        for word in WORD.findall(text):
            spelt = "".join(ALPHABET[byte] for byte in word.encode("utf-8", "replace"))
            for start in range(0, len(spelt), LONGEST_WORD):
                words[spelt[start : start + LONGEST_WORD]] += times
    return words


def _merge(symbols: list[str], pair: Pair) -> list[str]:
    merged: list[str] = []
    for symbol in symbols:
        if merged and (merged[-1], symbol) == pair:
            merged[-1] += symbol
        else:
            merged.append(symbol)
    return merged


def symbols_of(merges: Sequence[str]) -> list[str]:
    """The 256 bytes, and then what each merge makes."""
    return list(dict.fromkeys([*ALPHABET, *(merge.replace(" ", "") for merge in merges)]))


def readable(symbol: str) -> str:
    """A symbol as a token: "Ġthe" is " the", and a byte that is no whole character is <0xC3>."""
    text = bytes(map(_BYTE_OF.__getitem__, symbol)).decode("utf-8", "surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda stray: f"<0x{ord(stray[0]) & 0xFF:02X}>", text)


def splitter(merges: Sequence[str], special: Sequence[str]) -> Callable[[str], list[str]]:
    """The function from a text to its tokens. Those that are `special` are never cut or merged."""
    import tokenizers

    symbols = symbols_of(merges)
    tokens = [*map(readable, symbols), *special]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    whole = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    specification = {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": token, "special": True} | whole
            for i, token in enumerate(special, len(symbols))
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {symbol: i for i, symbol in enumerate([*symbols, *special])},
            "merges": merges,
        },
    }
    library: Any = tokenizers.Tokenizer.from_str(json.dumps(specification))
    encoder = library.compile() if hasattr(library, "compile") else library  # since version 1

    def split(text: str) -> list[str]:
        text = text.encode("utf-8", "replace").decode()  # the library refuses a lone surrogate
        return [tokens[i] for i in encoder.encode(text).ids]

    return split


def read_tokenizer_json(source: str) -> tuple[list[str], list[str], list[str]]:
    """The tokens in order of id, the merges and the special tokens, of a tokenizer like GPT-2's."""
    tokenizer = json.loads(source)
    model, cutting = tokenizer["model"], tokenizer.get("pre_tokenizer") or {}
    added = tokenizer.get("added_tokens") or []
    extras = [
        tokenizer.get("normalizer"),
        cutting.get("add_prefix_space"),
        not cutting.get("use_regex", True),
        *map(model.get, ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")),
        *(token.get(rule) for token in added for rule in ("lstrip", "rstrip", "single_word")),
    ]
    if cutting.get("type") != "ByteLevel" or "merges" not in model or any(extras):
        raise ValueError("it is not a plain byte-level BPE, as GPT-2's is")
    special = {token["id"]: token["content"] for token in added}
    tokens = {i: readable(symbol) for symbol, i in model["vocab"].items() if i not in special}
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]]
    by_id = tokens | special
    return [by_id[i] for i in range(len(by_id))], merges, list(special.values())
