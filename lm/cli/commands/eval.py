"""`lm eval`: perplexity on a text."""

import math
from argparse import Namespace

from lm.cli.arguments import add_model_file, add_reading, load_model
from lm.cli.parser import Parser
from lm.cli.printing import note, say_fields, say_json, text_of
from lm.inference.results import Evaluation, measure_name, perplexity_of
from lm.tables import number, show_token


def add_arguments(parser: Parser) -> None:
    add_model_file(parser)
    parser.add_argument("text", metavar="TEXT", help="a file or a named corpus")
    add_reading(parser)


def run(args: Namespace) -> None:
    model = load_model(args)
    result = model.evaluate(args.text, args.split, args.encoding)
    if result.impossible:
        ngram = " ".join(map(show_token, result.impossible.ngram))
        note(f"probability zero, first on line {result.impossible.line:,}: {ngram}")
    if args.json:
        say_json(result.to_dict() | model.compile_summary())
    else:
        say_evaluation(result)


def say_evaluation(result: Evaluation) -> None:
    rules, measure = result.conventions, measure_name(result.causal)
    reading = [
        f"{rules['tokens']} tokens",
        *["lower case"] * rules["lower"],
        *["punctuation split"] * rules["split_punctuation"],
        "each line read afresh" if rules["unit"] == "line" else "one stream",
        "line ends predicted" if rules["ends_predicted"] else "no line ends",
        f"V = {rules['vocabulary']:,}",
    ]
    known = result.loss_without_unknown
    say_fields(
        {
            measure: number(perplexity_of(result.loss)),
            "loss": _nats_and_bits(result.loss),
            "text": text_of(result.to_dict()),
            "predictions": f"{result.tokens:,}",
            "unknown": f"{result.unknown:,} ({result.unknown_rate:.2%})",
            "without unknown": f"{measure} {number(perplexity_of(known))}, {_nats_and_bits(known)}",
            "conventions": ", ".join(reading),
        }
    )


def _nats_and_bits(loss: float) -> str:
    return f"{loss:.4f} nats, {loss / math.log(2):.4f} bits a token"
