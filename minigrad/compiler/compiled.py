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

from minigrad.compiler.ir import Graph, Unsupported
from minigrad.compiler.recording import Recording
from minigrad.compiler.replay import FAILED, MISS
from minigrad.core import random
from minigrad.core.modes import mode

MOST_PROGRAMS = 64
# Past these, it waits ever longer between two recordings:
MOST_IN_A_ROW = 20  # recordings with no replay between them: such calls have too little in common
MOST_SETBACKS = 4  # recordings that came to nothing. The first call often sets things up

_all: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


@dataclass(eq=False)
class Variant:
    """One recording, ready to replay."""

    replay: Callable
    program: Any
    key: tuple
    source: str
    ran: dict  # the code that it ran
    draws: bool
    is_narrow: bool  # see Trace
    assumptions: list[str]  # the lines that it made them at
    failures: int = 0  # calls in a row in which one was false


class Dispatcher:
    """At each call it replays a recording, makes a new one, or runs the function plainly."""

    def __init__(self, function: Callable, graph: Graph | None) -> None:
        self.function, self.graph = function, graph or Graph()
        self.title = getattr(function, "__name__", type(function).__name__)
        self.variants: list[Variant] = []  # the one that was used last comes first
        self.programs: dict[tuple, Any] = {}
        self.seen: dict[str, set] = {}
        self.confirmed = False  # whether two recordings have agreed
        self.compiled_calls = self.plain_calls = self.in_a_row = self.setbacks = 0
        self.waited = 0  # plain calls since the last recording
        self.reason = ""  # why the last call that ran plainly did
        self.lock = threading.RLock()
        _all.add(self)

    def call(self, args: tuple, kwargs: dict) -> Any:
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
            self.waited += 1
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
        if not _has_llvm():
            self.reason = "llvmlite is not installed"
            return False
        if (
            len(self.programs) >= MOST_PROGRAMS
            or self.in_a_row >= MOST_IN_A_ROW
            or self._is_narrow()
        ):
            self.reason = f"its shapes or plain values keep changing{self._changing()}"
        excess = max(self.in_a_row - MOST_IN_A_ROW, self.setbacks - MOST_SETBACKS)
        return len(self.programs) < MOST_PROGRAMS and (excess < 0 or self.waited >= 8 * 4**excess)

    def _is_narrow(self) -> bool:
        return self.setbacks >= MOST_SETBACKS and any(v.is_narrow for v in self.variants[:1])

    def _changing(self) -> str:
        paths = [path for path, values in self.seen.items() if len(values) > 3]
        return f", among them {', '.join(paths[:3])}" if paths else ""

    def _record(self, args: tuple, kwargs: dict) -> Any:
        """Even this call runs the program, so its numbers are those that a later call would get."""
        unconfirmed = [] if self.confirmed else self.variants
        earlier = next(
            (v for v in unconfirmed if self._replay(v, args, kwargs, False) is None), None
        )
        self.in_a_row, self.waited = self.in_a_row + 1, 0
        recording = Recording(self.graph, self.seen, self.title, Compiled)
        recording.run(self.function, args, kwargs, earlier.ran if earlier else None)
        trace = recording.trace
        if not trace.stopped and earlier and earlier.key != recording.key:
            self.variants.remove(earlier)
            recording.abandon("two calls that were alike did different things", undone=True)
        if not trace.stopped:
            self.confirmed |= recording.key in self.programs or not any(recording.ran.values())
            try:
                return self._first_replay(recording, earlier, args, kwargs)
            except Unsupported as error:
                recording.abandon(str(error), undone=True)
        self.reason = trace.stopped
        self.plain_calls += 1
        self.setbacks += 1
        return recording.result

    def _first_replay(self, recording: Recording, earlier: Any, args: tuple, kwargs: dict) -> Any:
        variant, rng = self._variant(recording), random.generator().bit_generator
        drawn = rng.state
        rng.state = recording.random_state if variant.draws else drawn
        result = self._replay(variant, args, kwargs)
        if result is MISS or result is FAILED:
            rng.state = drawn
            raise Unsupported("a condition hangs on rounding, or on memory that is shared")
        recording.finish()
        others = [v for v in self.variants if v is not earlier]
        self.variants = [variant, *others[:MOST_PROGRAMS]]
        self.setbacks += recording.trace.is_narrow
        self.compiled_calls += 1
        return result

    def _variant(self, recording: Recording) -> Variant:
        key, trace = recording.key, recording.trace
        if key not in self.programs:
            self.programs[key] = _program_for(self.graph, recording)
        lines = list(trace.assumptions.values())
        return Variant(
            recording.replay,
            self.programs[key],
            key,
            recording.text,
            recording.ran,
            trace.source.draws > 0,
            trace.is_narrow,
            lines,
        )

    def report(self) -> Report:
        listing = self.variants[0].program.listing() if self.variants else ""
        return Report(
            self.title,
            self.compiled_calls,
            self.plain_calls,
            len(self.programs),
            self.reason,
            listing,
        )


class Compiled:
    """See `compile`. It can take the function's place: as a method, as a module, and in a copy."""

    def __init__(self, function: Callable, graph: Graph | None = None) -> None:
        if not callable(function):
            kind = type(function).__name__
            raise TypeError(f"compile takes a function or a module, not a {kind}")
        own = {"__wrapped__": function, "_dispatcher": Dispatcher(function, graph)}
        vars(self).update(
            own, __doc__=function.__doc__, __module__=getattr(function, "__module__", "")
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._dispatcher.call(args, kwargs)

    def report(self) -> Report:
        """Whether it compiled, and if not, why; and the kernels of the program that ran last."""
        return self._dispatcher.report()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in functools.WRAPPER_ASSIGNMENTS:
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __getitem__(self, index: Any) -> Any:
        return self.__wrapped__[index]

    def __reduce__(self) -> Any:
        function = self.__wrapped__
        is_decorated = (
            isinstance(function, FunctionType) and function.__globals__.get(self.__name__) is self
        )
        return self.__name__ if is_decorated else (Compiled, (function,))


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
def _has_llvm() -> bool:
    try:
        importlib.import_module("llvmlite.binding")
    except (ImportError, OSError):
        return False
    return True


def _program_for(graph: Graph, call: Recording) -> Any:
    """The back ends are imported only now, as they load LLVM."""
    job = graph, call.inputs, call.outputs, call.updates, call.assumptions, call.tape.is_used
    if "cuda" in call.devices:
        return importlib.import_module("minigrad.compiler.gpu.program").GpuProgram(
            *job, call.devices
        )
    return importlib.import_module("minigrad.compiler.cpu.program").CpuProgram(*job)


def _unlock() -> None:
    """A forked child has only the thread that forked, so another's lock would never be released."""
    for each in _all:
        each.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock)
