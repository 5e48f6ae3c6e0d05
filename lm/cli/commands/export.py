"""`lm export`: write an n-gram model as an ARPA file."""

from argparse import Namespace
from pathlib import Path

from lm.cli.arguments import add_loading, load_model, output_path
from lm.cli.parser import Parser
from lm.cli.printing import say, say_json
from lm.errors import UserError
from lm.models.ngram import NGram


def add_arguments(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="a counted model")
    parser.add_output("the ARPA file to write, gzipped if its name ends in .gz")
    add_loading(parser)


def run(args: Namespace) -> None:
    path = output_path(args, args.output, Path(args.file).stem + ".arpa", [args.file])
    model = load_model(args)
    if not isinstance(model, NGram):
        raise UserError(f"an ARPA file can hold only an ngram, not the {model.name} in {args.file}")
    report(args, model, model.to_arpa(path, force=args.force))


def report(args: Namespace, model: NGram, path: Path) -> None:
    if args.json:
        say_json({"output": str(path), "order": model.options.order})
    else:
        say(f"wrote {path}, a {model.options.order}-gram model")
