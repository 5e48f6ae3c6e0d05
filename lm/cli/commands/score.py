"""`lm score`: a sentence's probability, token by token."""

import io
import math
import sys
from argparse import Namespace
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from lm.cli.arguments import (
    add_encoding,
    add_exact,
    add_model_file,
    counted_model,
    load_model,
)
from lm.cli.parser import Parser
from lm.cli.printing import say, say_json
from lm.display import Passage
from lm.errors import UserError
from lm.inference.results import Score
from lm.models.base import LanguageModel
from lm.tables import Table, visible
from lm.text import Text


def add_arguments(parser: Parser) -> None:
    add_model_file(parser)
    parser.add_argument("sentence", help="a sentence in quotes, or - for lines of standard input")
    add_exact(parser)
    add_encoding(parser, "standard input")


def run(args: Namespace) -> None:
    model, piped = load_model(args), args.sentence == "-"
    reports = []
    for index, sentence in enumerate(_input_lines(args.encoding) if piped else [args.sentence]):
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
        say_json(reports if piped else reports[0])


def _input_lines(encoding: str) -> Iterator[str]:
    """The lines that aren't blank, each as soon as it arrives."""
    try:
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding=encoding, errors="strict", newline=None)
        lines = (line.removeprefix("\ufeff").rstrip("\n") for line in sys.stdin)
        sentences = filter(str.strip, lines)
        yield next(sentences)
        yield from sentences
    except StopIteration:
        raise UserError("standard input is empty: it holds no text to score") from None
    except (LookupError, UnicodeError) as error:
        raise UserError(f"cannot read standard input: {error}. Check --encoding") from None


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
