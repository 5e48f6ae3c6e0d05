"""One table for a terminal, Markdown or LaTeX. Whatever its cells hold stays plain text."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

# Controls, surrogates and separators of lines, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, these two would be read as part of the \\ before them
    "*": "{*}",
}


def visible(text: str, keep: str = "") -> str:
    r"""Write control characters as Python does (\n, \x1b), so that no terminal obeys them."""
    return _UNPRINTABLE.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], text)


def show_token(token: str) -> str:
    """A token for a table, where a space alone would be lost."""
    if token == " ":
        return "␣"
    return ascii(token)[1:-1] if token.isspace() else visible(token)


def number(value: float) -> str:
    """Four digits or two decimals, whichever says more."""
    if math.isnan(value):
        return "n/a"
    if value == 0:
        return "0"
    return f"{value:,.2f}" if 100 <= abs(value) < 1e9 else f"{value:#.4g}"


@dataclass(frozen=True)
class Table:
    """Rows of text. The first `left` columns hold names, and the rest numbers, set to the right."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1
    total: Sequence[str] | None = None  # a last row, set apart where the format allows
    notes: Sequence[str] = field(default_factory=list)

    def __str__(self) -> str:
        head, *body = self._aligned(visible)
        rule = ["-" * _width(cell) for cell in head]
        if self.total:
            body.insert(-1, rule)
        lines = ["  ".join(row).rstrip() for row in [head, rule, *body]]
        return "\n".join(lines + [""] * bool(self.notes) + [visible(n) for n in self.notes])

    def markdown(self) -> str:
        head, *body = self._aligned(_markdown)
        dashes = ["-" * max(_width(cell) - 1, 1) for cell in head]
        rule = [f":{d}" if i < self.left else f"{d}:" for i, d in enumerate(dashes)]
        table = "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *body])
        return "\n\n".join([table, *map(_markdown, self.notes)])

    def latex(self) -> str:
        head, *body = (" & ".join(row) + r" \\" for row in self._aligned(_latex))
        columns = "l" * self.left + "r" * (len(self.headers) - self.left)
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", head, r"\hline", *body, r"\hline"]
        return "\n".join([*lines, r"\end{tabular}", *(f"% {visible(n)}" for n in self.notes)])

    def _aligned(self, escape: Callable[[str], str]) -> list[list[str]]:
        """The headers and all rows, escaped and padded to the width of their columns."""
        last = [self.total] if self.total else []
        rows = [[escape(cell) for cell in row] for row in [self.headers, *self.rows, *last]]
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

        def pad(column: int, cell: str) -> str:
            spaces = " " * (widths[column] - _width(cell))
            return cell + spaces if column < self.left else spaces + cell

        return [[pad(column, cell) for column, cell in enumerate(row)] for row in rows]


def _width(text: str) -> int:
    from rich.cells import cell_len

    return cell_len(text)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~#]", r"\\\g<0>", visible(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in visible(text))


def brief_list(tokens: Sequence[str], most: int = 10) -> str:
    """The first few tokens, each cut short if it is long, and how many more there are."""
    shown = ", ".join(repr(t if len(t) <= 30 else t[:29] + "…") for t in tokens[:most])
    return shown + f" and {len(tokens) - most:,} more" * (len(tokens) > most)
