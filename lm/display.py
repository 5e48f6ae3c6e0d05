"""Coloured text for a terminal or a notebook, and lists that a notebook shows as tables."""

import contextlib
import html
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from lm.tables import Table, as_html, number, show_token, visible

Row = TypeVar("Row")

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#E69F00")

# Backgrounds by surprisal in bits. They darken as it grows, so they need no sense of hue.
SHADES = {
    1: "#ffffe5",
    2: "#fff7bc",
    4: "#fee391",
    7: "#fec44f",
    10: "#fe9929",
    math.inf: "#ec7014",
}


def shade(surprisal: float) -> str:
    return next((colour for bits, colour in SHADES.items() if surprisal < bits), SHADES[math.inf])


class Span(NamedTuple):
    """A token on a coloured background."""

    text: str
    colour: str
    after: str = ""  # a space, a line break or nothing
    unknown: bool = False  # the model read it as <unk>, so it is set in italics
    note: str = ""  # a number that a figure writes below it


def span(token: str, kind: str, colour: str, unknown: bool = False) -> Span:
    """A token of this kind ("word", "char", ...) as it stands in running text."""
    if token == "</s>":
        return Span(token if kind == "word" else "↵", colour, "\n")
    after = "\n" if "\n" in token else " " * (kind == "word")  # a subword may hold a line break
    return Span(visible(token.replace("\n", "↵")), colour, after, unknown)


class Passage(NamedTuple):
    """A coloured text under a heading."""

    heading: str
    spans: Sequence[Span]

    def html(self) -> str:
        """Black on colour, which reads in a dark theme too."""
        spans = [
            f'<span style="color: black; background: {colour}{"; font-style: italic" * unknown}">'
            f"{html.escape(text)}</span>{after}"
            for text, colour, after, unknown, _ in self.spans
        ]
        return as_html("".join(spans).rstrip(), "white-space: pre-wrap; font-family: monospace")

    def __str__(self) -> str:
        written = "".join(each.text + each.after for each in self.spans)
        return f"{visible(self.heading)}\n{written}".strip()

    def in_terminal(self) -> bool:
        """Print it, if standard output shows colours, and say whether it does."""
        from rich.console import Console
        from rich.text import Text

        console = Console(soft_wrap=True)
        if not console.is_terminal or console.no_color:
            return False
        text = Text()
        text.append(f"{visible(self.heading)}\n" if self.heading else "", "bold")
        for each in self.spans:
            text.append(each.text, f"{'italic ' * each.unknown}black on {each.colour}")
            text.append(each.after)
        text.rstrip()
        console.print(text, end="\n\n")
        return True


@contextlib.contextmanager
def without_widgets() -> Iterator[None]:
    """A block in which a library may load tqdm, which asks a notebook for ipywidgets."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        yield


class Rows(list[Row]):
    """A list that a notebook shows as a table, with a column for each of some attributes."""

    def __init__(self, rows: Iterable[Row] = (), columns: Sequence[str] = ()) -> None:
        super().__init__(rows)
        self.columns = columns

    def _repr_html_(self) -> str:
        def cell(row: Row, column: str) -> str:
            value = getattr(row, column)
            if isinstance(value, str):
                return show_token(value) if column == "token" else value.replace("\n", "↵")
            return number(value)

        rows = [[cell(row, column) for column in self.columns] for row in self]
        return Table(self.columns, rows).html()
