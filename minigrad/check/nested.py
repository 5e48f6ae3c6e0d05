"""Arguments and results that are nested in lists, tuples and dicts."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

Path = tuple[Any, ...]  # the keys that lead to a value


def paths(value: Any, path: Path = ()) -> dict[Path, Any]:
    """The values inside, each by its path."""
    if not isinstance(value, list | tuple | dict):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {p: x for key, part in items for p, x in paths(part, (*path, key)).items()}


def contents(value: Any) -> list[Any]:
    return list(paths(value).values())


def replaced(value: Any, new: dict[Path, Any], path: Path = ()) -> Any:
    """A copy of the nest, with new values at some paths."""
    if path in new or not isinstance(value, list | tuple | dict):
        return new.get(path, value)
    if isinstance(value, dict):
        result = copy(value)
        result.update({key: replaced(part, new, (*path, key)) for key, part in value.items()})
        return result
    make = getattr(value, "_make", type(value))  # a named tuple has _make
    return make([replaced(part, new, (*path, i)) for i, part in enumerate(value)])


def mapped(f: Callable[[Any], Any], value: Any) -> Any:
    return replaced(value, {path: f(x) for path, x in paths(value).items()})


def numbers_as_arrays(inputs: tuple) -> tuple:
    """Inputs that are nothing but numbers, as in f(0.5) or f([1, 2]), are meant as arrays."""
    plain = all(isinstance(x, int | float | list) for x in inputs)
    if plain and all(np.isscalar(x) for x in contents(inputs)):
        return tuple(np.array(x, float) for x in inputs)
    return inputs


def label(path: Path) -> str:
    """A path that starts with an argument's name, as Python writes it: params['W']."""
    return path[0] + "".join(f"[{key!r}]" for key in path[1:])
