"""`lm mix`: interpolate models."""

from argparse import Namespace

from lm.cli.arguments import (
    add_model_files,
    add_valid,
    load_models,
    output_path,
)
from lm.cli.parser import Parser
from lm.cli.printing import say, say_json, text_of
from lm.comparison.mix import mix
from lm.errors import UserError
from lm.loading import class_file
from lm.models.mixture import MixtureOptions
from lm.tables import Table, number
from lm.text import Reading, files_of


def add_arguments(parser: Parser) -> None:
    add_model_files(parser)
    add_valid(parser, "held-out text to fit the weights on: a file, a folder or a corpus")
    parser.add_options(MixtureOptions)
    parser.add_options(Reading)
    parser.add_output("where to save the mixture (default: a free name, as mixture.safetensors)")


def run(args: Namespace) -> None:
    if len(set(args.files)) < len(args.files):
        raise UserError("a model is named twice; name each once")
    inputs = [*args.files, *files_of(args.valid), *map(class_file, args.classes or ())]
    path = output_path(args, args.output, "mixture.safetensors", inputs=inputs)
    weights = MixtureOptions(args.options.pop("weights", ())).weights
    mixture = mix(load_models(args), args.valid, weights=weights, **args.options)
    mixture.save(path, force=args.force)
    record = mixture.record
    if args.json:
        say_json({"file": path, "models": args.files, "weights": mixture.weights} | record)
        return
    headers, total = ["model", "weight"], [str(path), ""]
    rows = [[name, f"{w:.4f}"] for name, w in zip(args.files, mixture.weights, strict=True)]
    if record:
        headers.append(f"perplexity on {text_of(record['valid'])}")
        total.append(number(record["valid"]["perplexity"]))
        rows = [[*row, number(record["alone"][row[0]])] for row in rows]
    say(Table(headers, rows, total=total))
