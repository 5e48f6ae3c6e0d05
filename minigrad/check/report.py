"""The result of a gradient check, for a terminal, a notebook, pytest or an autograder."""

import html
import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

from minigrad.check.problem import Problem
from minigrad.text import jsonable, printable

Index = tuple[int, ...]


@dataclass
class InputReport:
    """How one input's check went. A probe is one element, or one direction through them all."""

    name: str
    shape: Index
    method: str | None = None  # "elements" or "directions"; None if the check didn't get that far
    confirmed: int = 0  # probes whose derivative was measured, and is right
    unresolved: int = 0  # probes whose derivative is lost in rounding; the claim is that small too
    bounded: int = 0  # unresolved probes that still show the claim to be within 0.001
    kinks: list[Index | None] = field(default_factory=list)  # None: somewhere along a direction
    worst_error: float = 0.0  # the largest relative error of a probe that was measured
    failure: str | None = None  # as in Report, for this input alone
    cause: str | None = None
    clues: list[str] = field(default_factory=list)

    @property
    def wrong(self) -> bool:
        return self.failure is not None

    @property
    def passed(self) -> bool:
        return not (self.wrong or self.unchecked)

    @property
    def unchecked(self) -> bool:
        """Whether kinks or rounding made the estimates too rough to reveal a wrong gradient."""
        return not (self.confirmed or self.bounded or self.wrong or 0 in self.shape)

    def to_dict(self) -> dict[str, Any]:
        return jsonable({"passed": self.passed, "wrong": self.wrong} | asdict(self), nan="nan")

    def remarks(self) -> str:
        places = [_subscript(index) for index in self.kinks if index is not None]
        where = " at " + ", ".join(places[:3]) + ", ..." * (len(places) > 3) if any(places) else ""
        remarks = ["WRONG"] * self.wrong + [f"a kink or tie{where}"] * bool(self.kinks)
        remarks += [f"{self.unresolved} lost in rounding noise"] * bool(self.unresolved)
        return "; ".join(remarks)


@dataclass(repr=False)
class Report:
    """True if the check passed. After a failure, whatever is not known is None."""

    function: str = ""
    inputs: list[InputReport] = field(default_factory=list)
    failure: str | None = None  # what is wrong, in a sentence
    order: int = 1  # of the derivative
    op: str | None = None
    source: str | None = None  # file:line of the code at fault
    called_at: str | None = None
    argument: str | None = None
    index: Index | None = None  # the worst element of the argument
    output_index: Index | None = None  # with this, the values are d output[…] / d argument[…]
    analytic: float | None = None
    numeric: float | None = None
    cause: str | None = None  # only if the numbers show it
    clues: list[str] = field(default_factory=list)  # where it is wrong, and where right
    notes: list[str] = field(default_factory=list)
    inconclusive: bool = False  # no fault was found, but some input could not be checked

    @property
    def passed(self) -> bool:
        return self.failure is None and not self.inconclusive

    @property
    def kinks(self) -> list[tuple[str, Index | None]]:
        """Each input's name and index where the function has a kink or a tie, or is beside one."""
        return [(each.name, index) for each in self.inputs for index in each.kinks]

    @property
    def worst_error(self) -> float:
        return max((each.worst_error for each in self.inputs), default=0.0)

    def conclude(self, function: str, problem: Problem | None) -> None:
        """Give the verdict on a whole check. Finding no fault is not enough to pass."""
        self.function = function
        if problem and not self.inputs:  # it stopped early, and no input earns any credit
            self.inputs = list(map(InputReport, problem.names, [x.shape for x in problem.arrays]))
        hidden = any(x.unchecked for x in self.inputs) or not any(x.confirmed for x in self.inputs)
        self.inconclusive = self.failure is None and hidden

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON, which has no NaN or infinity: those become strings."""
        verdict = {"passed": self.passed, "worst_error": self.worst_error}
        return jsonable(verdict | vars(self), nan="nan")

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(self.to_dict(), indent=indent)

    def __repr__(self) -> str:
        sections = [[self._headline()], aligned(self._findings()), aligned(self._table())]
        sections.append([printable(note) for note in [*self._other_faults(), *self.notes]])
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def _repr_html_(self) -> str:
        colour = "#2e8540" if self.passed else "#d03030"
        style = f"border-left: 4px solid {colour}; padding-left: 1em"
        return f'<pre style="{style}">{html.escape(repr(self))}</pre>'

    def _headline(self) -> str:
        start = f"{'Second-order g' if self.order == 2 else 'G'}radient check of {self.function}"
        if self.failure:
            return printable(f"{start} FAILED. {self.failure}")
        if self.inconclusive:
            names = ", ".join(x.name for x in self.inputs if not x.confirmed)
            return printable(f"{start} is INCONCLUSIVE: no derivative by {names} was confirmed.")
        return printable(f"{start} passed: the worst relative error is {self.worst_error:.1e}.")

    def _findings(self) -> list[list[str]]:
        element = None if self.index is None else f"{self.argument}{_subscript(self.index)}"
        if element and self.output_index is not None:
            element = f"d output{_subscript(self.output_index)} / d {element}"
        elif element and self.numeric is not None:
            element += ", with a random upstream gradient"
        fields = {"op": self.op, "source": self.source, "called at": self.called_at}
        fields |= {"argument": self.argument, "element": element}
        for name, value in ("analytic", self.analytic), ("numeric", self.numeric):
            fields[name] = None if value is None else f"{value:.7g}"
        rows = [*fields.items(), ("cause", self.cause), *(("clue", clue) for clue in self.clues)]
        return [[name, text] for name, text in rows if text]

    def _table(self) -> list[list[str]]:
        rows = [["input", "shape", "checked by", "confirmed", "worst error", ""]]
        for x in self.inputs:
            checks = [x.method, str(x.confirmed), f"{x.worst_error:.1e}"] if x.method else ["-"] * 3
            rows.append([x.name, str(x.shape), *checks, x.remarks()])
        return rows if any(x.method for x in self.inputs) else []

    def _other_faults(self) -> list[str]:
        """What is known about the inputs that the lines at the top don't describe."""
        lines, alike = [], defaultdict(list)
        for x in self.inputs:
            if x.failure and x.failure not in (self.failure or ""):
                lines += [] if x.method else [x.failure]
                alike[x.cause or "; ".join(x.clues)].append(x.name)
        return lines + [f"For {', '.join(names)}: {text}." for text, names in alike.items() if text]


class GradcheckError(AssertionError):
    """A gradient check failed, or was inconclusive. `report` says where and why."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def aligned(rows: list[list[str]], left: int = 99) -> list[str]:
    """Rows of cells as lines. The columns after the first `left` are set to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'<' if i < left else '>'}{width}" for i, width in enumerate(widths)]
    return ["  ".join(["", *map(format, row, formats)]).rstrip() for row in rows]


def _subscript(index: Index) -> str:
    return str(list(index)) if index else ""
