"""Options declared once: one field gives the flag, its help, the keyword and the saved setting.

    @dataclass(frozen=True)
    class Shape(BaseOptions):
        dim: int = option(64, "size of an embedding", minimum=1)
        hidden: tuple[int, ...] = option((128,), "units in each layer", minimum=1)

A field is a bool, int, float or str, a tuple of one of these, or any of them or None. A field of
another type (a function, say) is a keyword for Python alone: it has no flag and is not saved.
`str | type` has a flag, and from Python takes a class too, which is saved by its name.
A subclass changes a default with `dim: int = 100`, and keeps the help and the limits.
"""

import dataclasses
import difflib
import math
import numbers
import operator
import os
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from lm.errors import UserError

_KINDS = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}
_LIMITS = {
    "minimum": (operator.ge, "at least"),
    "maximum": (operator.le, "at most"),
    "above": (operator.gt, "above"),
    "below": (operator.lt, "below"),
}


def option(
    default: Any,
    help: str,
    *,
    choices: Sequence[str] | None = None,
    minimum: float | None = None,
    maximum: float | None = None,
    above: float | None = None,
    below: float | None = None,
    repeated: bool = False,
) -> Any:
    """A field of a `BaseOptions` dataclass. For a tuple, the limits hold for each value.

    A tuple's values are typed with commas between them or, if `repeated`, each after its own flag.
    """
    limits = {"minimum": minimum, "maximum": maximum, "above": above, "below": below}
    given = {name: limit for name, limit in limits.items() if limit is not None}
    metadata = {"help": help, "choices": choices, "limits": given, "repeated": repeated}
    return dataclasses.field(default=default, metadata=metadata)


def flag(name: str) -> str:
    """`top_k` as it is typed on the command line: `--top-k`."""
    return "--" + name.replace("_", "-")


def show_value(value: object) -> str:
    """A setting as it would be typed."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """Options as the words of a command line: `{"top_k": 5}` is `["--top-k", "5"]`."""
    words = []
    for name, value in options.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif value is not None and value != []:
            typed = show_value(value)
            words += [f"{flag(name)}={typed}"] if typed.startswith("-") else [flag(name), typed]
    return words


def show_option(name: str, value: Any) -> str:
    """One option for a message: "--top-k 5", or "no --top-k"."""
    return " ".join(as_flags({name: value})) or f"no {flag(name)}"


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about a name that isn't known: " Did you mean X?", or nothing."""
    bare = {each.lstrip("-"): each for each in known}  # the dashes would make all flags look alike
    close = difflib.get_close_matches(name.lstrip("-"), list(bare), n=1, cutoff=0.7)
    return f" Did you mean {bare[close[0]]}?" if close else ""


@dataclass(frozen=True)
class Spec:
    """All that is known about one option, from its field and its annotation."""

    name: str
    kind: type  # bool, int, float or str
    many: bool  # a tuple of them
    optional: bool  # may be None
    default: Any
    help: str = ""
    choices: Sequence[str] | None = None
    limits: Mapping[str, float] = dataclasses.field(default_factory=dict)
    repeated: bool = False
    objects: tuple[type, ...] = ()  # the other types that Python may give

    def check(self, value: Any) -> Any:
        """The value in its declared type, or a UserError that names the flag."""
        if (value is None and self.optional) or isinstance(value, self.objects):
            return value
        if not self.many:
            return self._check_one(value)
        if isinstance(value, str):
            value = [value] if self.repeated else value.replace(",", " ").split()
        values = tuple(value) if isinstance(value, Iterable) else (value,)
        if not values and self.default:
            raise UserError(f"{flag(self.name)} needs at least one value")
        return tuple(self._check_one(each) for each in values)

    def _check_one(self, given: Any) -> Any:
        name = flag(self.name)
        try:
            value = _convert(given, self.kind)
        except ValueError:
            raise UserError(f"{name} must be {_KINDS[self.kind]}, not {given!r}") from None
        if self.choices is not None and value not in self.choices:
            choices = ", ".join(map(str, self.choices))
            raise UserError(f"{name} must be one of {choices}, not {given!r}")
        for which, limit in self.limits.items():
            holds, words = _LIMITS[which]
            if not holds(value, limit):
                raise UserError(f"{name} must be {words} {limit:,}, not {value:,}")
        return value


def _convert(value: Any, kind: type) -> Any:
    """Numbers may come as text, as they do from the command line; nothing is rounded."""
    if kind is bool and value in (True, False):
        return bool(value)
    if kind is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if kind is int and isinstance(value, str | numbers.Integral) and not isinstance(value, bool):
        return int(value)
    if kind is float and isinstance(value, str | numbers.Real) and math.isfinite(float(value)):
        return float(value)
    raise ValueError(value)


def specs(options: type) -> dict[str, Spec]:
    """The options of a dataclass that have a flag and are saved, by name."""
    hints = typing.get_type_hints(options)
    found = {}
    for field in dataclasses.fields(options):
        hint = hints[field.name]
        is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
        members = typing.get_args(hint) if is_union else (hint,)
        tuples = [member for member in members if typing.get_origin(member) is tuple]
        kind = typing.get_args(tuples[0])[0] if tuples else members[0]
        if kind in _KINDS:
            optional = type(None) in members
            classes = (member for member in members if isinstance(member, type))
            objects = tuple(cls for cls in classes if cls not in (*_KINDS, type(None)))
            declared = {"objects": objects, **_declaration(options, field.name)}
            found[field.name] = Spec(
                field.name, kind, bool(tuples), optional, field.default, **declared
            )
    return found


def _declaration(options: type, name: str) -> Mapping[str, Any]:
    """What `option(...)` said about a field, in this class or in the nearest parent."""
    for cls in options.__mro__:
        field = getattr(cls, "__dataclass_fields__", {}).get(name)
        if field is not None and field.metadata:
            return field.metadata
    return {}


@dataclass(frozen=True)
class BaseOptions:
    """Checks its fields when it is made. A subclass with more rules extends `__post_init__`."""

    def __post_init__(self) -> None:
        for name, spec in specs(type(self)).items():
            object.__setattr__(self, name, spec.check(getattr(self, name)))

    def to_dict(self) -> dict[str, Any]:
        """The settings to save, ready for JSON."""
        return {name: _saved(getattr(self, name)) for name in specs(type(self))}

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


def _saved(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(value)
    is_plain = value is None or isinstance(value, tuple(_KINDS))
    return value if is_plain else getattr(value, "__name__", repr(value))


def at_least(minimum: int, **numbers: int | None) -> None:
    """Check whole numbers that belong to no options class. None passes."""
    for name, value in numbers.items():
        Spec(name, int, False, True, None, limits={"minimum": minimum}).check(value)


def split_options(keywords: Mapping[str, Any], *groups: type, owner: str) -> list[Any]:
    """Share keywords among several options classes, and make one instance of each.

    A keyword goes to every class that has it. One that none has is an error, naming `owner`.
    """
    names = [{field.name for field in dataclasses.fields(group)} for group in groups]
    known = set().union(*names)
    for name in keywords:
        if name not in known:
            hint = suggest(flag(name), map(flag, known))
            raise UserError(f"{owner} has no option {flag(name)}.{hint}")
    return [
        group(**{name: value for name, value in keywords.items() if name in own})
        for group, own in zip(groups, names, strict=True)
    ]
