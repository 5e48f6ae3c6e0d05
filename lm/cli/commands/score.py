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
from lm.errors import UserError
from lm.inference.results import Score, measure_name, perplexity_of
from lm.models.base import LanguageModel
from lm.tables import Table, number, show_token, visible
from lm.text import END_TOKEN, Text

# Backgrounds by surprisal in bits. They darken as it grows, so they need no sense of hue.
SHADES = {
    1: "#ffffe5",
    2: "#fff7bc",
    4: "#fee391",
    7: "#fec44f",
    10: "#fe9929",
    math.inf: "#ec7014",
}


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
            _say_coloured(score, " " if model.vocabulary.kind == "word" else "")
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
    headers = ["token", "probability", "surprisal (bits)"]
    rows = [
        [
            show_token(t.token) + " (unknown)" * t.unknown,
            number(t.probability),
            f"{t.surprisal:.2f}",
        ]
        for t in score.tokens
    ]
    total = ["all", _tiny_number(score.log_prob), f"{score.bits * len(rows):.2f}"]
    notes = [f"{measure_name(score.causal)} {number(perplexity_of(score.loss))}"]
    if exact:
        headers.append("exact")
        total.append("")
        notes.append(f"probability {_product(exact)}")
        rows = [[*row, str(fraction)] for row, fraction in zip(rows, exact, strict=True)]
    # A cloze model's factors don't multiply to the probability of anything.
    return Table(headers, rows, total=total if score.causal else None, notes=notes)


def _tiny_number(log_prob: float) -> str:
    """A probability from its logarithm, even one too small for a float."""
    if not -math.inf < log_prob < -700:
        return number(math.exp(log_prob))
    exponent, rest = divmod(log_prob / math.log(10), 1)
    return f"{10**rest:.3f}e{exponent:.0f}"


def _say_coloured(score: Score, separator: str) -> None:
    """The sentence with each token shaded by its surprisal. Only a terminal gets the colours."""
    from rich.console import Console
    from rich.text import Text as Styled

    console = Console(soft_wrap=True)
    if not console.is_terminal or console.no_color:
        say(visible(score.text), end="\n\n")
        return
    line = Styled()
    for token in score.tokens:
        shade = next((c for bits, c in SHADES.items() if token.surprisal < bits), SHADES[math.inf])
        line.append(visible(token.token), f"black on {shade}")
        line.append("\n" if token.token == END_TOKEN else separator)
    line.rstrip()
    console.print(line, end="\n\n")
