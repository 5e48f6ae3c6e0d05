"""Users' names, tokens and figures, made safe to print."""

import math
import re
from collections.abc import Mapping
from typing import Any

# Python calls these unprintable, but they are part of ordinary text: the spaces of other scripts,
# and after a character the joiners and tags that make up one emoji or letter.
_ORDINARY = re.compile(r"[\xa0\u2000-\u200a\u3000]|(?<=\S)[\u200c\u200d\U000e0020-\U000e007f]")


def printable(text: str) -> str:
    """Control characters are written as Python writes them, so that no terminal obeys them."""
    return "".join(
        c if c.isprintable() or _ORDINARY.match(text, i) else ascii(c)[1:-1]
        for i, c in enumerate(text)
    )


def jsonable(value: Any, nan: str | None = None) -> Any:
    """Plain data for strict JSON. Infinity becomes "inf" or "-inf", and NaN becomes `nan`."""
    if hasattr(value, "to_dict"):
        return jsonable(value.to_dict(), nan)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return jsonable(value.tolist(), nan)
    if isinstance(value, Mapping):
        return {str(key): jsonable(each, nan) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(each, nan) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return nan if math.isnan(value) else str(value)
    return value if isinstance(value, int | float | str | None) else str(value)
