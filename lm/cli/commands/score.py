"""`lm score`: a sentence's probability, token by token."""

import math
import sys
from argparse import Namespace
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from typing import Any

from lm.cli.arguments import (
    add_exact,
    add_model_file,
    add_reading,
    counted_model,
    load_model,
)
from lm.cli.parser import Parser, UsageError
from lm.cli.printing import say, say_json
from lm.display import Passage
from lm.errors import UserError
from lm.inference.results import Score
from lm.models.base import LanguageModel
from lm.tables import Table, visible
from lm.text import Files, Reading, Text, as_source
from lm.text.reading import lines_of
from lm.text.sources import STDIN, input_blocks, open_source


def add_arguments(parser: Parser) -> None:
    add_model_file(parser)
    parser.add_argument(
        "sentence", nargs="?", help="a sentence in quotes, or - for lines of standard input"
    )
    parser.add_argument(
        "--on", metavar="TEXT", nargs="+", action="extend", help="score each line of these instead"
    )
    add_exact(parser)
    add_reading(parser)


def run(args: Namespace) -> None:
    if (args.sentence is None) == (args.on is None):
        raise UsageError("give a sentence, or --on TEXT. See `lm score --help`.")
    model, one = load_model(args), args.sentence not in ("-", None)
    reports = []
    for index, sentence in enumerate([args.sentence] if one else _sentences(args)):
        score = model.score(sentence)
        exact = _fractions(model, score) if args.exact else []
        if args.json:
            reports.append(_report(score, exact) | model.compile_summary())
        else:
            say("\n" * bool(index), end="")
            if not Passage("", score.spans()).in_terminal():
                say(visible(score.text), end="\n\n")
            say(_table(score, exact))
            sys.stdout.flush()
    if args.json:
        say_json(reports[0] if one else reports)


def _sentences(args: Namespace) -> Iterator[str]:
    """The lines that aren't blank."""
    reading = Reading(**args.options)
    if args.on:
        name, blocks = open_source(as_source(Files(args.on)), reading, args.split)
    else:
        name, blocks = STDIN, input_blocks(reading)
    sentences = filter(str.strip, lines_of(blocks))
    if (first := next(sentences, None)) is None:
        raise UserError(f"{name} is empty: it holds no text to score")
    return chain([first], sentences)


def _fractions(model: LanguageModel, score: Score) -> list[Fraction]:
    ids = Text.from_string(score.text, model.vocabulary, model.unit).ids
    fractions = counted_model(model).fractions(ids.tolist())
    return [fractions[token.position] for token in score.tokens]


def _report(score: Score, exact: list[Fraction]) -> dict[str, Any]:
    report = score.to_dict()
    if exact:
        report["exact"] = _product(exact)
        for token, fraction in zip(report["tokens"], exact, strict=True):
            token["exact"] = str(fraction)
    return report


def _product(fractions: list[Fraction]) -> str:
    try:
        return str(math.prod(fractions))
    except ValueError:  # Python's limit on the digits of an integer
        raise UserError("the exact fraction has thousands of digits: score less at once") from None


def _table(score: Score, exact: list[Fraction]) -> Table:
    table = score.table()
    if not exact:
        return table
    return Table(
        [*table.headers, "exact"],
        [[*row, str(fraction)] for row, fraction in zip(table.rows, exact, strict=True)],
        total=table.total and [*table.total, ""],
        notes=[*table.notes, f"probability {_product(exact)}"],
    )
