"""Time and memory by op, forward and backward."""

import html
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from time import perf_counter
from typing import Any

from minigrad import backend
from minigrad.check.report import aligned
from minigrad.core.indexing import Sparse
from minigrad.core.modes import Event, observe
from minigrad.core.versions import block


@dataclass
class Cost:
    """The totals of one op in one pass. `bytes` counts the arrays it returned, but no views."""

    calls: int = 0
    seconds: float = 0.0
    bytes: int = 0


class Profile:
    """`forward[name]` and `backward[name]` are each op's Cost. Print it for a table."""

    def __init__(self) -> None:
        self.forward: dict[str, Cost] = defaultdict(Cost)
        self.backward: dict[str, Cost] = defaultdict(Cost)
        self.seconds = 0.0  # of the whole block, ops or not

    def add(self, event: Event) -> None:
        backend.synchronize()  # a GPU has only queued the op so far
        seconds = perf_counter() - event.started
        cost = getattr(self, event.phase)[event.op.name]
        cost.calls += 1
        cost.seconds += seconds
        given = {block(arg) for arg in (*event.args, event.grad) if backend.is_array(arg)}
        arrays = [each.values if isinstance(each, Sparse) else each for each in event.results]
        arrays = [backend.raw(each) for each in arrays if each is not None]
        cost.bytes += sum(array.nbytes for array in arrays if block(array) not in given)

    def to_dict(self) -> dict[str, Any]:
        phases = {"forward": self.forward, "backward": self.backward}
        costs = {key: {op: asdict(c) for op, c in each.items()} for key, each in phases.items()}
        return {"seconds": self.seconds} | costs

    def __repr__(self) -> str:
        costs = {
            name: (self.forward.get(name, Cost()), self.backward.get(name, Cost()))
            for name in self.forward | self.backward
        }
        seconds = {name: ahead.seconds + back.seconds for name, (ahead, back) in costs.items()}
        total = max(self.seconds, sum(seconds.values()), 1e-9)
        rows = [["op", "calls", "forward ms", "backward ms", "share", "forward MB", "backward MB"]]
        for name in sorted(costs, key=lambda name: -seconds[name]):
            calls = max(cost.calls for cost in costs[name])
            times = [f"{cost.seconds * 1e3:,.2f}" for cost in costs[name]]
            sizes = [f"{cost.bytes / 1e6:,.2f}" for cost in costs[name]]
            rows.append([name, f"{calls:,}", *times, f"{seconds[name] / total:.0%}", *sizes])
        outside = 1 - sum(seconds.values()) / total
        summary = f"{total * 1e3:,.2f} ms in all, {outside:.0%} of it outside ops."
        return "\n".join([*aligned(rows, left=1), "", summary])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


@contextmanager
def profile() -> Iterator[Profile]:
    """`with mg.profile() as p:` counts each op on tensors inside the block. Then `print(p)`."""
    result = Profile()
    backend.synchronize()
    started = perf_counter()
    try:
        with observe(result.add):
            yield result
    finally:
        backend.synchronize()
        result.seconds = perf_counter() - started
