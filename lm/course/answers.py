"""Answers: the solution's results, kept as JSON so that the tests need hold none of its code."""

from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

ANSWERS_FILE = "answers.json"
TOLERANCE = 1e-6  # relative; it allows for another order of operations, and no other formula


def plain(value: Any) -> Any:
    """A result as JSON. A list of numbers is the same as an array, and a Counter as a dict."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind in "biuf" else plain(value.tolist())
    if isinstance(value, Mapping):
        return {"dict": {_key(key): plain(each) for key, each in value.items()}}
    if isinstance(value, Set):
        return {"set": sorted(map(_key, value))}
    if isinstance(value, tuple):
        return {"tuple": [plain(each) for each in value]}
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, str | int | float | None):
        return value
    return {"object": type(value).__name__}


def _key(key: Any) -> str:
    return show(plain(key))


def show(value: Any) -> str:
    """A plain result, as Python would write the original."""
    match value:
        case {"dict": entries}:
            return "{" + ", ".join(f"{key}: {show(each)}" for key, each in entries.items()) + "}"
        case {"set": keys}:
            return "{" + ", ".join(keys) + "}"
        case {"tuple": items}:
            return "(" + ", ".join(map(show, items)) + (",)" if len(items) == 1 else ")")
        case {"object": kind}:
            return f"a {kind}"
        case list():
            return "[" + ", ".join(map(show, value)) + "]"
    return f"{value:.7g}" if isinstance(value, float) else repr(value)


def brief(value: Any, most: int = 100) -> str:
    text = show(value)
    return text if len(text) <= most else text[: most - 4] + " ..."


def difference(got: Any, right: Any, name: str = "") -> str | None:
    """The first way in which one plain result differs from another, in a sentence or two."""
    return next(_differences(got, right, name), None)


def _differences(got: Any, right: Any, name: str) -> Iterator[str]:
    got_array, right_array = _numbers(got), _numbers(right)
    if got_array is not None and right_array is not None:
        yield from _numeric_differences(got_array, right_array, name)
        return
    match got, right:
        case {"dict": entries}, {"dict": wanted}:
            yield from _key_differences(entries, wanted, name)
            for key, each in wanted.items():
                yield from _differences(entries[key], each, f"{name}[{key}]")
        case {"set": keys}, {"set": wanted}:
            yield from _key_differences(keys, wanted, name)
        case ({"tuple": items}, {"tuple": wanted}) | ([*items], [*wanted]):
            if len(items) != len(wanted):
                count = f"{len(items)} items, but should have {len(wanted)}"
                yield f"{name} has {count}: {brief(right)}"
            for i, pair in enumerate(zip(items, wanted, strict=True)):
                yield from _differences(*pair, f"{name}[{i}]")
        case None, _ if right is not None:
            yield f"{name} is None. Is a `return` missing?"
        case _ if got != right:
            yield f"{name} is {_kind(got)}{brief(got)}, but should be {_kind(right)}{brief(right)}."


def _kind(value: Any) -> str:
    if isinstance(value, dict) and "object" not in value:
        return f"the {next(iter(value))} "
    return "the list or array " if isinstance(value, list) else ""


def _key_differences(keys: Any, right_keys: Any, name: str) -> Iterator[str]:
    missing = [key for key in right_keys if key not in keys]
    extra = [key for key in keys if key not in right_keys]
    faults = [f"lacks {key}" for key in missing[:1]] + [f"should not have {k}" for k in extra[:1]]
    if faults:
        yield f"{name} {', and '.join(faults)}."


def _numbers(value: Any) -> np.ndarray | None:
    """A number, or a block of them, as an array."""
    try:
        array = np.array(value)
    except ValueError:  # its rows have different lengths
        return None
    return array.astype(float) if array.dtype.kind in "biuf" else None


def _numeric_differences(got: np.ndarray, right: np.ndarray, name: str) -> Iterator[str]:
    if got.shape != right.shape:
        yield f"{name} has shape {got.shape}, but should have {right.shape}."
    elif not (close := _close(got, right)).all():
        index = tuple(np.argwhere(~close)[0].tolist())
        element = name + (str(list(index)) if index else "")
        count = f" {np.sum(~close)} of {close.size} elements are wrong." if close.size > 1 else ""
        values = f"{element} is {got[index]:.7g}, but should be {right[index]:.7g}."
        yield f"{values}{count} {_pattern(got, right)}".rstrip()


def _close(got: np.ndarray, right: np.ndarray) -> np.ndarray:
    size = np.abs(right[np.isfinite(right)]).max(initial=0)
    return np.isclose(got, right, TOLERANCE, TOLERANCE * size / 100 + 1e-12, equal_nan=True)


def _pattern(got: np.ndarray, right: np.ndarray) -> str:
    """What the wrong values have in common. One number alone is always off by some factor."""
    if not (np.isfinite(right).all() and right.any() and got.any()):
        return ""
    if not np.isfinite(got).all():
        return "Look for an overflow, a log(0) or a division by zero."
    factor = got.flat[np.abs(right).argmax()] / right.flat[np.abs(right).argmax()]
    if not _close(got, factor * right).all():
        return ""
    if np.isclose(factor, -1):
        return "The sign is flipped."
    size, times = ("large", factor) if abs(factor) > 1 else ("small", 1 / (factor or np.inf))
    is_telling = _is_whole(times) or len(np.unique(right)) > 2
    return f"It is too {size} by a factor of {times:.5g}." if is_telling else ""


def _is_whole(number: float) -> bool:
    return 2 <= abs(round(number)) < 1000 and abs(number - round(number)) < TOLERANCE
