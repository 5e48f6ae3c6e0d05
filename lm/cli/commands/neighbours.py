"""`lm neighbours`: the nearest embeddings to a word's."""

from argparse import Namespace

from lm.cli.arguments import add_model_file, add_top, load_model
from lm.cli.parser import Parser
from lm.cli.printing import say, say_json
from lm.tables import Table, show_token


def add_arguments(parser: Parser) -> None:
    add_model_file(parser)
    parser.add_argument("word", metavar="WORD", help="a token of the model's vocabulary")
    add_top(parser)


def run(args: Namespace) -> None:
    found = load_model(args).neighbours(args.word, args.top)
    if args.json:
        say_json({"word": args.word, "neighbours": [each._asdict() for each in found]})
    else:
        say(Table(["token", "cosine"], [[show_token(t), f"{cosine:.3f}"] for t, cosine in found]))
