"""One table for a terminal, a notebook, Markdown or LaTeX. What its cells hold stays plain text."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from html import escape as escape_html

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
    """A token for a table, where a space would be lost."""
    token = f"[{token}]" if token == "\N{IDEOGRAPHIC SPACE}" else token.replace(" ", "␣")
    return ascii(token)[1:-1] if token.isspace() else visible(token)


def number(value: float) -> str:
    """Four digits or two decimals, whichever says more."""
    if math.isnan(value):
        return "n/a"
    if value == 0:
        return "0"
    return f"{value:,.2f}" if 100 <= abs(value) < 1e9 else f"{value:#.4g}"


def as_html(markup: str, style: str = "") -> str:
    """A block for a notebook, in which MathJax won't take $ for the start of mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{markup}</div>'


def paragraph(text: str) -> str:
    """Plain text as HTML, with its lines and spaces kept."""
    return as_html(escape_html(visible(text, keep="\n")), "white-space: pre-wrap; margin: 0.5em 0")


@dataclass(frozen=True)
class Table:
    """Rows of text. The first `left` columns hold names, and the rest numbers, set to the right."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1
    total: Sequence[str] | None = None  # a last row, set apart where the format allows
    notes: Sequence[str] = field(default_factory=list)

    def __repr__(self) -> str:
        notes = [""] * bool(self.notes) + [visible(note) for note in self.notes]
        return "\n".join([self._format("simple", visible), *notes])

    def markdown(self) -> str:
        return "\n\n".join([self._format("pipe", _markdown), *map(_markdown, self.notes)])

    def latex(self) -> str:
        notes = [f"% {visible(note)}" for note in self.notes]
        return "\n".join([self._format("latex_raw", _latex), *notes])

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            sides = ["left"] * self.left + ["right"] * (len(cells) - self.left)
            return "".join(
                f'<{tag} style="text-align: {side}">{escape_html(visible(cell))}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )

        rows = [row(cells, "td") for cells in self.rows]
        rows += [row(self.total, "th")] if self.total else []
        body = "".join(f"<tr>{cells}</tr>" for cells in rows)
        table = f"<table><thead><tr>{row(self.headers, 'th')}</tr></thead>{body}</table>"
        return as_html(table) + "".join(map(paragraph, self.notes))

    _repr_html_ = html

    def _format(self, style: str, escape: Callable[[str], str]) -> str:
        from tabulate import SEPARATING_LINE, tabulate

        rows: list = [[escape(cell) for cell in row] for row in self.rows]
        if self.total:
            rows += [SEPARATING_LINE] * (style == "simple") + [[*map(escape, self.total)]]
        sides = ["left"] * self.left + ["right"] * (len(self.headers) - self.left)
        headers = [*map(escape, self.headers)]
        return tabulate(rows, headers, style, colalign=sides, disable_numparse=True)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~#]", r"\\\g<0>", visible(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in visible(text))


def brief_list(tokens: Sequence[str], most: int = 10) -> str:
    """The first few tokens, each cut short if it is long, and how many more there are."""
    shown = ", ".join(repr(t if len(t) <= 30 else t[:29] + "…") for t in tokens[:most])
    return shown + f" and {len(tokens) - most:,} more" * (len(tokens) > most)
