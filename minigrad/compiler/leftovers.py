"""After a trace has stopped, replace its stand-ins with real values, wherever they have got to."""

import gc
import itertools
from collections import deque
from types import CellType
from typing import Any

from minigrad.compiler.tracers import Number, Tracer


def made_real(value: Any, trace: Any) -> Any:
    """The value without this trace's stand-ins. A tuple of them is rebuilt."""
    if trace.owns(value) or (type(value) is Number and value.trace is trace):
        return value.real_value()
    if issubclass(type(value), tuple):
        items = [made_real(item, trace) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return tuple.__new__(type(value), items)
    return value


def sweep(trace: Any) -> None:
    """The function may have put them anywhere, so we ask the garbage collector who holds them."""
    everything = gc.get_objects()  # taken first, since the search too makes lists that hold them
    are_stand_ins = map({Tracer, Number}.__contains__, map(type, everything))
    wanted = [x for x in itertools.compress(everything, are_stand_ins) if _trace_of(x) is trace]
    while wanted:
        holders = _holders(set(map(id, wanted)), everything)
        wanted = [holder for holder in holders if issubclass(type(holder), tuple)]
        for holder in holders:
            _replace_in(holder, trace)


def _trace_of(stand_in: Any) -> Any:
    return stand_in.trace if type(stand_in) is Number else stand_in.block.trace


def _holders(ids: set[int], suspects: list) -> list:
    """Those that refer to one of these objects. Few do, so they are ruled out many at a time."""
    if len(suspects) <= 1000 and ids.isdisjoint(map(id, gc.get_referents(*suspects))):
        return []
    if len(suspects) == 1:
        return suspects
    size = min(len(suspects) // 8 + 1, 1000)
    parts = (suspects[start : start + size] for start in range(0, len(suspects), size))
    return [holder for part in parts for holder in _holders(ids, part)]


def _replace_in(holder: Any, trace: Any) -> None:
    kind = type(holder)
    if issubclass(kind, list | deque):
        for i, item in enumerate(list(holder)):
            holder[i] = made_real(item, trace)
    elif issubclass(kind, set):
        items = [made_real(item, trace) for item in holder]
        holder.clear()
        holder.update(items)
    elif issubclass(kind, dict):
        pairs = [made_real(pair, trace) for pair in holder.items()]
        if any(key is not old for (key, _), old in zip(pairs, holder, strict=True)):
            holder.clear()
        classes = (
            [x for x in gc.get_referrers(holder) if isinstance(x, type)]
            if "__module__" in holder
            else []
        )
        for key, item in pairs:
            if classes and item is not holder[key]:
                setattr(classes[0], key, item)  # a class caches its attributes, so it must be told
            holder[key] = item
    else:
        for name in _fields(holder):
            old = getattr(holder, name, None)
            if (new := made_real(old, trace)) is not old:
                object.__setattr__(holder, name, new)


def _fields(holder: Any) -> list[str]:
    kind = type(holder)
    names = [name for owner in kind.__mro__ for name in vars(owner).get("__slots__", ())]
    names += ["cell_contents"] * (kind is CellType) + ["args"] * issubclass(kind, BaseException)
    return [*names, *getattr(holder, "__dict__", ())]
