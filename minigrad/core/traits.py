"""What drawings and diagnoses can't tell from an op's formulas. The engine reads none of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

AnOp = TypeVar("AnOp")


class Cell(NamedTuple):
    """One step of a recurrent op, whose arguments are (x, *state, W, U, b)."""

    op: Any  # the step as a single op
    equations: Callable[..., list]  # the step in small ops, from a list of each gate's weights
    gates: str = ""  # a letter for each gate; the last is the candidate state


@dataclass(frozen=True)
class Traits:
    """A decorator for an op, as in `@Traits(title="lookup")` above `@op`."""

    title: str = ""  # what a drawing calls it
    plumbing: bool = False  # it changes only the layout, so a drawing may leave it out
    stepwise: Sequence[str] = ()  # it treats each (batch, time) of these arguments on its own
    ids: str = ""  # the argument that holds token ids
    selects: bool = False  # each output is one of several inputs, and the others are discarded
    cell: Cell | None = None  # it runs this cell over time

    def __call__(self, op: AnOp) -> AnOp:
        names = getattr(op, "names", None)
        if names is None:
            raise TypeError("@Traits describes an op, so it goes above @op or @fused")
        for name in filter(None, [*self.stepwise, self.ids]):
            if name not in names:
                raise ValueError(f"Traits: {op} has no argument {name!r}, only {names}")
        vars(op)["traits"] = self
        return op
