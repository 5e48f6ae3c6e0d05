"""The sentence markers and the unknown word, as other toolkits spell them."""

import re
from collections.abc import Collection

from lm.text import END_TOKEN, START_TOKEN, UNKNOWN_TOKEN

SPELLINGS = {
    START_TOKEN: re.compile(r"<s>|[<\[_](?:bos|sos|start)[>\]_]", re.IGNORECASE),
    END_TOKEN: re.compile(r"<[/\\]s>|[<\[_](?:eos|end|stop)[>\]_]", re.IGNORECASE),
    UNKNOWN_TOKEN: re.compile(r"[<\[]unk[>\]]", re.IGNORECASE),
}


def respelt_markers(words: Collection[str]) -> dict[str, str]:
    """Our spelling of each marker that a file spells its own way, such as {"<S>": "<s>"}.

    A file that has <s> and </s> spells as we do, so there the other spellings are plain words.
    """
    if END_TOKEN in words and START_TOKEN in words:
        return {}
    missing = {ours: pattern for ours, pattern in SPELLINGS.items() if ours not in words}
    marked = [word for word in words if word.startswith(("<", "[", "_"))]
    return {w: ours for ours, pattern in missing.items() for w in marked if pattern.fullmatch(w)}
