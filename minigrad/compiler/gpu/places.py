"""Where on the GPU a program's kernels find its inputs and outputs.

A graph holds bare addresses. An array that stays where it is, as a weight does, is used there. One
that keeps moving, as a recurrent state and every output does, is copied to or from a fixed place.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from minigrad import backend

MOST_MOVES = 2  # of an input, each of which means a new graph


class Places:
    """Arrays go by their numbers, the inputs first. Those `kept` are read back like outputs."""

    def __init__(
        self,
        devices: Sequence[str],
        inputs: int,
        updated: Collection[int],
        kept: list[int],
        for_graph: bool,
    ) -> None:
        self.inputs, self.updated = inputs, updated
        on_host = [i for i, device in enumerate(devices) if device == "cpu"]
        self.sent, self.fetched = (
            [i for i in on_host if i < inputs],
            [i for i in on_host if i >= inputs],
        )
        self.inbox, self.outbox = Box(), Box()
        on_gpu = [i for i in range(len(devices)) if i not in on_host] + kept
        self.watched = {i: (0, -1) for i in on_gpu if for_graph}  # the last address, and the moves
        self.fixed: dict[int, Any] = {}

    def fill(self, arrays: list) -> list:
        """The arrays that the kernels are to use, with the inputs in them."""
        self._fix_those_that_move(arrays)
        used, sent = list(arrays), [arrays[i] for i in self.sent]
        boxed = self.inbox.places(sent) + self.outbox.places([arrays[i] for i in self.fetched])
        for i, place in zip(self.sent + self.fetched, boxed, strict=True):
            used[i] = place
        self.inbox.upload(sent)
        for i, place in self.fixed.items():
            used[i] = place
            if i < self.inputs:
                place[...] = arrays[i]
        return used

    def read_back(self, arrays: list) -> None:
        for i, place in self.fixed.items():
            if i >= self.inputs or i in self.updated:
                arrays[i][...] = place
        self.outbox.download([arrays[i] for i in self.fetched])

    def _fix_those_that_move(self, arrays: list) -> None:
        for i, (before, moves) in list(self.watched.items()):
            if (address := arrays[i].data.ptr) == before:
                continue
            self.watched[i] = address, moves + 1
            if i >= self.inputs or moves >= MOST_MOVES:
                self.fixed[i] = backend.cupy().empty(arrays[i].shape, arrays[i].dtype)
                del self.watched[i]


class Box:
    """Memory on the GPU for some arrays of the host's, so that one copy moves them all."""

    def __init__(self) -> None:
        self.forms: list[tuple] = []
        self.views: list[Any] = []

    def places(self, arrays: list[np.ndarray]) -> list:
        if (forms := [(x.shape, x.dtype) for x in arrays]) != self.forms:
            starts = np.cumsum([0, *[x.nbytes + 15 & -16 for x in arrays]]).tolist()
            self.host, self.gpu = (xp.zeros(starts[-1], np.uint8) for xp in (np, backend.cupy()))
            self.host_views, self.views = (
                [
                    memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
                    for start, x in zip(starts, arrays, strict=False)
                ]
                for memory in (self.host, self.gpu)
            )
            self.forms = forms
        return self.views

    def upload(self, arrays: list[np.ndarray]) -> None:
        if arrays:
            for view, array in zip(self.host_views, arrays, strict=True):
                view[...] = array
            self.gpu.set(self.host)  # from memory that isn't pinned, so it is free again at once

    def download(self, arrays: list[np.ndarray]) -> None:
        if arrays:
            self.host[...] = self.gpu.get()
            for view, array in zip(self.host_views, arrays, strict=True):
                array[...] = view
