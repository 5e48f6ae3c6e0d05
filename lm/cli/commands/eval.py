"""`lm eval`: perplexity and bits per byte on a text."""

import math
from argparse import Namespace

from lm.cli.arguments import add_model_file, add_reading, add_text, load_model
from lm.cli.parser import Parser
from lm.cli.printing import note, say_fields, say_json, text_of
from lm.inference.results import Evaluation, measure_name, perplexity_of
from lm.tables import number, show_token


def add_arguments(parser: Parser) -> None:
    add_model_file(parser)
    add_text(parser, "+", "files, a folder or a named corpus, scored as one text")
    add_reading(parser)


def run(args: Namespace) -> None:
    model = load_model(args)
    result = model.evaluate(args.text, args.split, **args.options)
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
        *["blank lines counted"] * ("blank_lines" in rules),
        "each line read afresh" if rules["unit"] == "line" else "one stream",
        "line ends predicted" if rules["ends_predicted"] else "no line ends",
        f"V = {rules['vocabulary']:,}",
        *filter(None, [rules.get("form")]),
    ]
    known = result.loss_without_unknown
    say_fields(
        {
            measure: number(perplexity_of(result.loss)),
            "loss": _nats_and_bits(result.loss),
            "pseudo-" * (not result.causal) + "bits per byte": _bits_per_byte(result),
            "text": text_of(result.to_dict()),
            "predictions": f"{result.tokens:,}",
            "unknown": f"{result.unknown:,} ({result.unknown_rate:.2%})",
            "without unknown": f"{measure} {number(perplexity_of(known))}, {_nats_and_bits(known)}",
            "conventions": ", ".join(reading),
        }
    )


def _bits_per_byte(result: Evaluation) -> str:
    if math.isnan(result.bits_per_byte):
        return "n/a"
    spelling = result.spelling_bits / result.bytes
    part = f", of which {spelling:.4f} for what the tokens leave out" * (spelling > 0)
    return f"{result.bits_per_byte:.4f} over {result.bytes:,} bytes{part}"


def _nats_and_bits(loss: float) -> str:
    return f"{loss:.4f} nats, {loss / math.log(2):.4f} bits a token"
