"""Where threads must wait for one another, and which memory each value gets.

Threads wait only between *phases*. A call joins the phase before it if each thread will touch
nothing there but its own rows: so a whole recurrence, shared by rows of the batch, is one phase.
Memory is given out by lifetime, from one arena.
"""

from collections import defaultdict
from collections.abc import Container
from typing import Any

from minigrad.compiler.calls import Access, Call

ALIGNMENT = 64  # a cache line, and the widest vector


class Plan:
    """`sizes` has the bytes of each owner of memory. That of a `lasting` one is never reused."""

    def __init__(self, calls: list[Call], sizes: dict[Any, int], lasting: Container) -> None:
        self.sizes, self.size = sizes, 0
        self.offsets: dict[Any, int] = {}
        self.phases: list[list[Call]] = []
        self.free: list[tuple[int, int]] = []  # (offset, size)
        self.touched: dict[Any, tuple[Any, bool]] = {}  # in this phase: how, and whether written
        self.released: dict[tuple, list[int]] = defaultdict(list)  # in this phase, by (size, how)
        last = {access.owner: call for call in calls for access in call.accesses}
        for call in calls:
            accesses = [(access, _sharing(call, access)) for access in call.accesses]
            if not self.phases or self.must_wait(call, accesses):
                self._next_phase()
            self.phases[-1].append(call)
            dying = {
                a.owner: None
                for a, _ in accesses
                if last[a.owner] is call and a.owner in sizes and a.owner not in lasting
            }
            for access, how in accesses:
                if access.owner in sizes and access.owner not in self.offsets:
                    self._allocate(access, how, accesses, dying)
            for access, how in accesses:
                before, written = self.touched.get(access.owner, (how, False))
                self.touched[access.owner] = (
                    how if how == before else None,
                    written or access.writes,
                )
            for owner in dying:
                self.released[sizes[owner], self.touched[owner][0]].append(self.offsets[owner])

    def must_wait(self, call: Call, accesses: list[tuple[Access, Any]]) -> bool:
        before = self.phases[-1][-1]
        if (
            call.recipe is None
            or before.recipe is None
            or call.kernel.is_final > before.kernel.is_final
        ):
            return True
        for access, how in accesses:
            if access.owner in self.touched:
                earlier, written = self.touched[access.owner]
                if (written or access.writes) and (how is None or how != earlier):
                    return True
        # Memory that was released in this phase is of use only to calls that share it alike.
        new = [
            (self.sizes[a.owner], how)
            for a, how in accesses
            if a.owner in self.sizes and a.owner not in self.offsets
        ]
        return any(
            size > 1 << 20 and (how is None or not self.released[size, how]) for size, how in new
        )

    def _next_phase(self) -> None:
        blocks = [
            (at, _padded(size)) for (size, _), offsets in self.released.items() for at in offsets
        ]
        merged: list[tuple[int, int]] = []
        for offset, size in sorted(self.free + blocks):
            if merged and sum(merged[-1]) == offset:
                offset, size = merged[-1][0], merged.pop()[1] + size
            merged.append((offset, size))
        self.free, self.touched, self.released = merged, {}, defaultdict(list)
        self.phases.append([])

    def _allocate(
        self, new: Access, how: Any, accesses: list[tuple[Access, Any]], dying: dict
    ) -> None:
        """The best memory is what is still in the cache: that of an operand, or just released."""
        size = self.sizes[new.owner]
        for owner in dying if new.whole else ():
            uses = [(access, own) for access, own in accesses if access.owner == owner]
            is_alike = all(a.whole and not a.writes and own == how for a, own in uses)
            is_unshared = owner not in self.touched or (
                how is not None and self.touched[owner][0] == how
            )
            if self.sizes[owner] == size and is_alike and is_unshared:
                del dying[owner]
                self.offsets[new.owner] = self.offsets[owner]
                return
        if how is not None and self.released[size, how]:
            self.offsets[new.owner] = self.released[size, how].pop()
            return
        size = _padded(size)
        fitting = [block for block in self.free if block[1] >= size or sum(block) == self.size]
        offset, room = min(
            fitting, key=lambda block: (block[1] < size, block[1]), default=(self.size, 0)
        )
        self.free = [block for block in self.free if block[0] != offset]
        self.free += [(offset + size, room - size)] * (room > size)
        self.offsets[new.owner], self.size = offset, max(self.size, offset + size)


def _sharing(call: Call, access: Access) -> Any:
    """How the threads divide some memory in a call; None if they don't keep apart."""
    if call.parts == 1:
        return "one thread"
    return access.stripe and (access.stripe, call.extent, call.parts)


def _padded(size: int) -> int:
    """An odd number of cache lines, or arrays of a round size would compete for the same few."""
    return (-(-size // ALIGNMENT) | 1) * ALIGNMENT
