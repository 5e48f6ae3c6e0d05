"""Put stand-ins in a function's surroundings, and afterwards put the real things back."""

import pickle
import random
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from minigrad.compiler import leftovers
from minigrad.compiler.surroundings import (
    ATOMS,
    CONTAINERS,
    MISSING,
    NUMBERS,
    Place,
    Walk,
    global_names,
    is_open,
    is_table,
    is_users,
    mentioned,
)
from minigrad.compiler.trace import DTYPES, Trace
from minigrad.compiler.tracers import Number, Tracer, is_real_array
from minigrad.nn.module import Module
from minigrad.optim.optimizer import Optimizer


class StandIns(Walk):
    """`seen` has each number's earlier values, by path: one that has changed may do so again."""

    def __init__(self, trace: Trace, seen: dict[str, set]) -> None:
        super().__init__()
        self.trace, self.seen = trace, seen
        self.places: list[tuple[Place, Any, Any]] = []  # with what was there, and what is there now
        self.objects: dict[int, Any] = {}
        self.tracers: dict[int, Tracer] = {}  # by the id of the real array
        self.numbers: dict[tuple, Number] = {}  # by the id of the owner, and the key
        self.contents: list[tuple[str, Any, Any]] = []  # what has no places, with a snapshot
        self.optimizers: list[str] = []  # their paths
        self.frozen: list[str] = []  # the paths of places that can't be assigned
        self.from_cupy = ""  # the path of something of CuPy's, which would refuse stand-ins

    def put_in(self, roots: dict[str, Any]) -> None:
        self.snapshot("np.random", np.random.mtrand._rand)
        for name in roots:
            self.enter(Place(roots, name, True, name))

    def enter(self, place: Place) -> None:
        old = place.get()
        if (id(place.owner), place.key) in self.objects:
            return
        self.objects[id(place.owner), place.key] = place.owner  # type: ignore[index]
        new = old if old is MISSING else self.stand_in(old, place)
        self.places.append((place, old, new))
        try:
            if new is not old:
                place.set(new)
        except (AttributeError, TypeError):  # read-only, so `Guards` will compare its values
            self.places[-1] = (place, old, old)
            self.frozen.append(place.path)
            self.snapshot(place.path, old)

    def stand_in(self, value: Any, place: Place) -> Any:
        path = place.path
        if isinstance(value, NUMBERS) and not isinstance(value, bool | np.complexfloating):
            return self._number(value, place)
        if isinstance(value, ATOMS):
            self.learn([value] if type(value) is str else [])
            return value
        if is_real_array(value) and value.dtype in DTYPES and getattr(value.flags, "aligned", True):
            if id(value) not in self.tracers:
                self.objects[id(value)] = value
                self.tracers[id(value)] = self.trace.input(path, value)
            return self.tracers[id(value)]
        if isinstance(value, tuple) and not is_table(value):  # it can't change, so it is rebuilt
            items = [
                self.stand_in(item, Place(value, i, True, f"{path}[{i}]"))
                for i, item in enumerate(value)
            ]
            self._learn_from_class(type(value))
            same = all(new is old for new, old in zip(items, value, strict=True))
            return value if same else tuple.__new__(type(value), items)
        if id(value) not in self.objects:
            self.objects[id(value)] = value
            self._explore(value, path)
        return value

    def _number(self, value: Any, place: Place) -> Any:
        """An integer is more often a size than a quantity, so it is given a few values more,
        unless it counts up."""
        values = self.seen.setdefault(place.path, set())
        values.add(repr(value) if len(values) < 4 else next(iter(values)))
        if type(value) is int and repr(value - 1) in values:
            values.update(range(4))
        varies = len(values) > (3 if isinstance(value, int | np.integer) else 1)
        if not varies and not place.path.startswith(tuple(self.optimizers)):
            return value
        number = Number(self.trace, f"x{len(self.numbers)}", value)
        return self.numbers.setdefault((id(place.owner), place.key), number)

    def _explore(self, value: Any, path: str) -> None:
        owner = value if isinstance(value, type | FunctionType) else type(value)
        module = value.__name__ if isinstance(value, ModuleType) else owner.__module__
        if str(module).startswith("cupy"):
            self.from_cupy = path
            return
        if isinstance(value, Optimizer):  # all its settings are likely to be scheduled
            self.optimizers.append(f"{path}.")
        if isinstance(value, FunctionType):
            self._learn_from_function(value)
        self._learn_from_class(value if isinstance(value, type) else type(value))
        self.snapshot(path, value)
        for place in self.parts(value, path):
            self.enter(place)
        for key in (
            list(value) if isinstance(value, dict | set | frozenset) and not is_table(value) else ()
        ):
            if not isinstance(key, (*ATOMS, tuple)):
                self.stand_in(key, Place(None, None, False, f"{path}.keys()"))

    def _learn_from_function(self, function: FunctionType) -> None:
        self.learn(mentioned(function.__code__))
        for name in sorted(global_names(function.__code__)) if is_users(function) else ():
            self.enter(Place(function.__globals__, name, True, name))

    def _learn_from_class(self, kind: type) -> None:
        """Any of its methods may run. Which really do is known afterwards."""
        for owner in kind.__mro__:
            if ("class", owner) not in self.objects:
                self.objects["class", owner] = owner  # type: ignore[index]
                if is_users(owner) or issubclass(owner, Module | Optimizer):
                    self._methods(owner)

    def _methods(self, owner: type) -> None:
        self.stand_in(owner, Place(None, None, False, owner.__name__))
        for name, method in vars(owner).items():
            method = getattr(method, "fget", None) or getattr(method, "__func__", method)
            if isinstance(method, FunctionType):
                place = Place({name: method}, name, True, f"{owner.__name__}.{name}")
                if name in self.names or (name[:2] == "__" and is_users(owner)):
                    self.enter(place)
                else:
                    self.waiting[name].append(place)

    def replaced(self, place: Place) -> bool:
        """Whether the function saw a stand-in here."""
        visited = (id(place.owner), place.key) in self.objects or isinstance(place.owner, tuple)
        return visited and not place.path.startswith(tuple(self.frozen))

    # What the function did to them

    def snapshot(self, path: str, value: Any) -> None:
        if (state := _state(value)) is not None:
            self.contents.append((path, value, state))

    def disturbed(self) -> str | None:
        """The path of something that has changed in a way that no assignment would repeat."""
        return next((path for path, value, state in self.contents if _state(value) != state), None)

    def assignments(self) -> Iterator[tuple[Place, Any]]:
        for place, _, stand_in in self.places:
            now = place.get()
            if now is not stand_in and not isinstance(now, MethodType):
                if isinstance(now, NUMBERS):  # a counter, which is sure to vary
                    self.seen[place.path] = set(range(4))
                yield place, now

    def restore(self) -> None:
        """Put everything back as it was."""
        for place, old, _ in self.places:
            if place.get() is not old:
                with suppress(AttributeError, TypeError, LookupError):
                    place.set(old)

    def settle(self) -> None:
        """After a trace has stopped: keep the function's assignments, with real values in them."""
        for place, old, stand_in in self.places:
            if stand_in is not old and place.get() is stand_in:
                place.set(old)
        self.trace.is_settled = True
        leftovers.sweep(self.trace)


def _state(value: Any) -> Any:
    """Enough about an object to tell whether it was added to, or drawn from."""
    if isinstance(value, np.ndarray):  # one that got no stand-in
        return value.tobytes()
    if isinstance(value, np.random.Generator):
        return str(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return pickle.dumps(value.get_state())
    if isinstance(value, random.Random):
        return hash(value.getstate())
    if isinstance(value, dict) and is_table(value):
        return dict(value)
    if isinstance(value, dict | set | frozenset) or (
        isinstance(value, CONTAINERS) and is_table(value)
    ):
        return list(map(id, value))
    if isinstance(value, CONTAINERS):
        return len(value)
    has_names = is_users(value) if isinstance(value, type) else is_open(value)
    names = getattr(value, "__dict__", None) if has_names else None
    return list(names) if isinstance(names, Mapping) else None
