"""A compiled function: its recordings, and the choice among them at each call."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from minigrad.compiler.ir import Graph
from minigrad.compiler.recording import FAILED, MISS, Recording
from minigrad.core import random
from minigrad.core.modes import mode

MOST_RECORDINGS = 64
MOST_IN_A_ROW = 20  # recordings with no replay between them: such calls have too little in common
MOST_SETBACKS = 4  # recordings that came to nothing. The first call often sets things up

_all: weakref.WeakSet[Compiled] = weakref.WeakSet()


@dataclass(eq=False)
class Variant:
    """One recording, ready to replay."""

    replay: Callable
    program: Any
    key: tuple
    source: str
    ran: dict  # the code that it ran
    draws: bool
    assumptions: list[str]  # the lines that it made them at
    failures: int = 0  # calls in a row in which one was false


class Compiled:
    """See `compile`."""

    def __init__(self, function: Callable, graph: Graph | None = None) -> None:
        if not callable(function):
            raise TypeError(
                f"compile takes a function or a module, not a {type(function).__name__}"
            )
        functools.update_wrapper(self, function, updated=())
        self.function, self.graph = function, graph or Graph()
        self.title = getattr(function, "__name__", type(function).__name__)
        self.variants: list[Variant] = []  # the one that was used last comes first
        self.programs: dict[tuple, Any] = {}
        self.seen: dict[str, set] = {}
        self.confirmed = False  # whether two recordings have agreed
        self.compiled_calls = self.plain_calls = self.recordings = self.in_a_row = self.setbacks = 0
        self.reason = ""  # why the last call that ran plainly did
        self.lock = threading.RLock()
        _all.add(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        now = mode.get()
        if now.observers or not now.fusing:  # as it is inside another compiled function, too
            return self.function(*args, **kwargs)
        with self.lock:
            for variant in self.variants if self.confirmed else ():
                result = self._replay(variant, args, kwargs)
                if result is MISS:
                    continue
                if result is FAILED:
                    self._note_failure(variant)
                    break
                if variant is not self.variants[0]:
                    self.variants.sort(key=lambda each: each is not variant)
                self.in_a_row = variant.failures = 0
                self.compiled_calls += 1
                return result
            else:
                if self._may_record():
                    with _no_collection():
                        return self._record(args, kwargs)
            self.plain_calls += 1
            return self.function(*args, **kwargs)

    def _replay(self, variant: Variant, args: tuple, kwargs: dict, run: bool = True) -> Any:
        """If it is not to run, it gives None where the guards pass."""
        state = variant.draws and random.generator().bit_generator.state
        result = variant.replay(self.function, args, kwargs, variant.program if run else None)
        if state and (result is MISS or result is FAILED or not run):
            random.generator().bit_generator.state = state
        return result

    def _note_failure(self, variant: Variant) -> None:
        lines = "; or ".join(dict.fromkeys(variant.assumptions)) or "a call of NumPy"
        self.reason = f"a condition or a shape depends on the values in an array, at {lines}"
        variant.failures += 1
        if variant.failures == 3:  # perhaps it has changed for good
            self.variants.remove(variant)
            self.setbacks += 1

    def _may_record(self) -> bool:
        if _back_end() is None:
            self.reason = "llvmlite is not installed"
        elif self.recordings >= MOST_RECORDINGS or self.in_a_row >= MOST_IN_A_ROW:
            self.reason = f"its shapes or plain values keep changing{self._changing()}"
        else:
            return self.setbacks < MOST_SETBACKS
        return False

    def _changing(self) -> str:
        paths = [path for path, values in self.seen.items() if len(values) > 3]
        return f", among them {', '.join(paths[:3])}" if paths else ""

    def _record(self, args: tuple, kwargs: dict) -> Any:
        """Even this call runs the program, so its numbers are those that a later call would get."""
        unconfirmed = [] if self.confirmed else self.variants
        earlier = next(
            (v for v in unconfirmed if self._replay(v, args, kwargs, False) is None), None
        )
        self.recordings += 1
        self.in_a_row += 1
        recording = Recording(self.graph, self.seen, self.title, Compiled)
        recording.run(self.function, args, kwargs, earlier.ran if earlier else None)
        trace, rng = recording.trace, random.generator().bit_generator
        if not trace.stopped and earlier and earlier.key != recording.key:
            self.variants.remove(earlier)
            recording.abandon("two calls that were alike did different things", undone=True)
        if not trace.stopped:
            self.confirmed |= recording.key in self.programs or not any(recording.ran.values())
            variant, drawn = self._variant(recording), rng.state
            rng.state = recording.random_state if variant.draws else drawn
            result = self._replay(variant, args, kwargs)
            if result is not MISS and result is not FAILED:
                recording.finish()
                self.variants = [variant, *[v for v in self.variants if v is not earlier]]
                self.compiled_calls += 1
                return result
            rng.state = drawn
            recording.abandon(
                "a condition hangs on rounding, or on memory that is shared", undone=True
            )
        self.reason = trace.stopped
        self.plain_calls += 1
        self.setbacks += 1
        return recording.result

    def _variant(self, recording: Recording) -> Variant:
        key, trace = recording.key, recording.trace
        if key not in self.programs:
            self.programs[key] = _back_end().Program(
                self.graph,
                recording.inputs,
                recording.outputs,
                recording.updates,
                recording.assumptions,
                keep=recording.tape.is_used,
            )
        lines = list(trace.assumptions.values())
        return Variant(
            recording.replay,
            self.programs[key],
            key,
            recording.text,
            recording.ran,
            trace.source.draws > 0,
            lines,
        )

    def report(self) -> Report:
        """Whether it compiled, and if not, why; and the kernels of the program that ran last."""
        listing = self.variants[0].program.listing() if self.variants else ""
        return Report(
            self.title,
            self.compiled_calls,
            self.plain_calls,
            len(self.programs),
            self.reason,
            listing,
        )

    # It can take the function's place: as a method, as a module, and in a copy.

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "function" not in vars(self):
            raise AttributeError(name)
        return getattr(self.function, name)

    def __reduce__(self) -> Any:
        is_decorated = (
            isinstance(self.function, FunctionType)
            and self.function.__globals__.get(self.title) is self
        )
        return self.title if is_decorated else (Compiled, (self.function,))


@dataclass(frozen=True)
class Report:
    name: str
    compiled_calls: int
    plain_calls: int
    programs: int
    reason: str  # why the last call that ran plainly did
    kernels: str

    @property
    def compiled(self) -> bool:
        return self.compiled_calls > self.plain_calls

    def __repr__(self) -> str:
        counts = f"{self.compiled_calls:,} compiled and {self.plain_calls:,} plain calls"
        why = f" It ran plainly because {self.reason}." if self.plain_calls else ""
        verdict = "compiled" if self.compiled else "not compiled"
        return f"{self.name}: {verdict} ({counts}).{why}\n\n{self.kernels}".rstrip()


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Compiling makes many objects and no garbage, so Python's collector would only slow it."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@functools.cache
def _back_end() -> Any:
    """The stages from the graph on, which load LLVM; or None, where llvmlite has no wheel."""
    try:
        importlib.import_module("llvmlite.binding")
    except (ImportError, OSError):
        return None
    return importlib.import_module("minigrad.compiler.program")


def _unlock() -> None:
    """A forked child has only the thread that forked, so another's lock would never be released."""
    for each in _all:
        each.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock)
