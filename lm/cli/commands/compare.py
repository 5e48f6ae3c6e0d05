"""`lm compare`: a table of models against texts."""

from argparse import Namespace

from lm.cli.arguments import (
    add_model_files,
    add_reading,
    load_models,
)
from lm.cli.parser import Parser
from lm.cli.printing import say, say_json
from lm.comparison.compare import MEASURES, compare
from lm.tables import Table

FORMATS = {"text": Table.__str__, "markdown": Table.markdown, "latex": Table.latex}


def add_arguments(parser: Parser) -> None:
    add_model_files(parser)
    parser.add_argument(
        "--on", metavar="TEXT", nargs="+", action="extend", required=True, help="a column for each"
    )
    add_reading(parser)
    parser.add_argument(
        "--by",
        choices=MEASURES,
        help="(default: perplexity, if the models predict the same tokens)",
    )
    parser.add_argument("--format", choices=FORMATS, default="text", help="(default: text)")


def run(args: Namespace) -> None:
    comparison = compare(load_models(args), args.on, split=args.split, by=args.by, **args.options)
    if args.json:
        say_json(comparison)
    else:
        say(FORMATS[args.format](comparison.table()))
