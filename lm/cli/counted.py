"""The commands for counted models alone: `lm export` and `lm table`."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from lm.cli.arguments import output_path
from lm.cli.parser import Parser
from lm.cli.printing import say, say_json
from lm.errors import UserError
from lm.loading import load
from lm.models.ngram import NGram, NGramOptions
from lm.options import option


@dataclass(frozen=True)
class TableOptions(NGramOptions):
    """For the help: a table has other defaults than a text."""

    order: int = option(None, "n (default: the table's own)")
    smoothing: str = "none"
    weights: tuple[float, ...] | None = option(None, "interpolation's weights, from the unigram up")


def export_arguments(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="a counted model")
    parser.add_output("the ARPA file to write, gzipped if its name ends in .gz")
    parser.add_json()


def export_command(args: Namespace) -> None:
    path = _output(args, ".arpa")
    model = load(args.file)
    if not isinstance(model, NGram):
        raise UserError(f"{args.file} is a {model.name} model; an ARPA file can hold only an ngram")
    _report(args, model, model.to_arpa(path, force=args.force))


def table_arguments(parser: Parser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="counts, separated by tabs, commas or semicolons"
    )
    parser.add_argument("--encoding", default="utf-8", help="the file's encoding (default: utf-8)")
    parser.add_output("the model file to write")
    parser.add_json()
    parser.add_options(TableOptions, "smoothing")


def table_command(args: Namespace) -> None:
    path = _output(args, ".safetensors")
    model = NGram.from_table(args.file, args.encoding, **args.options)
    _report(args, model, model.save(path, force=args.force))


def _output(args: Namespace, suffix: str) -> Path:
    default = Path(args.file).stem + suffix
    return output_path(args, args.output, default, inputs=[args.file])


def _report(args: Namespace, model: NGram, path: Path) -> None:
    order = model.options.order
    if args.json:
        say_json({"output": str(path), "order": order})
    else:
        say(f"wrote {path}, a {order}-gram model")
