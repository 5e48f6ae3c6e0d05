"""How well does `mg.check_backward` explain realistic mistakes?

    python -m benchmarks.mistakes [--part tuning] [--show]

A seeded shuffle splits the mistakes in two. The diagnosis is developed on the "tuning" half alone.
"""

import argparse
import inspect
import random
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import minigrad as mg
from benchmarks.mistakes import layers
from benchmarks.mistakes.edits import EDITS

# The kinds of cause, and the words by which a report names each.
CAUSES: dict[str, str] = {}
SEEDS = 10  # points at which each correct layer is checked, for false alarms


class Mistake(NamedTuple):
    layer: str
    right: str
    wrong: str
    causes: str
    places: str

    def functions(self) -> tuple[Callable, Callable | None]:
        forward, backward = twin(self.layer)
        source, names = inspect.getsource(backward or forward), dict(vars(layers))
        assert source.count(self.right) == 1, self
        exec(source.replace(self.right, self.wrong), names)
        return names[self.layer], names.get(f"{self.layer}_backward")


def twin(layer: str) -> tuple[Callable, Callable | None]:
    """The correct forward and backward passes."""
    return getattr(layers, layer), getattr(layers, f"{layer}_backward", None)


def parts() -> dict[str, list[Mistake]]:
    mistakes = [Mistake(layer, *edit) for layer, edits in EDITS.items() for edit in edits]
    random.Random(0).shuffle(mistakes)
    return {"tuning": sorted(mistakes[::2]), "held-out": sorted(mistakes[1::2])}
