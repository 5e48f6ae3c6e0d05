"""`lm predict`: the likeliest next tokens."""

from argparse import Namespace

from lm.cli.arguments import add_exact, add_model_file, add_top, counted_model, load_model
from lm.cli.parser import Parser
from lm.cli.printing import say, say_json
from lm.tables import Table, number, show_token


def add_arguments(parser: Parser) -> None:
    add_model_file(parser)
    parser.add_argument(
        "prefix", nargs="?", default="", help="the text so far; for birnn, as in 'I ___ food'"
    )
    add_top(parser)
    add_exact(parser)


def run(args: Namespace) -> None:
    model = load_model(args)
    rows = [prediction._asdict() for prediction in model.predict(args.prefix, args.top)]
    if args.exact:
        ids, counted = model.vocabulary.encode(args.prefix), counted_model(model)
        for row in rows:
            row["exact"] = str(counted.fractions([*ids, model.vocabulary.id_of(row["token"])])[-1])
    if args.json:
        unknown = [token for token in model.vocabulary.unseen(args.prefix) if token.strip("_")]
        say_json({"prefix": args.prefix, "unknown": unknown, "predictions": rows})
        return
    cells = [[show_token(token), number(p), *exact] for token, p, *exact in map(dict.values, rows)]
    say(Table(["token", "probability", *["exact"] * args.exact], cells))
