"""`lm table`: make an n-gram model from a table of counts."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from lm.cli.arguments import add_encoding, output_path
from lm.cli.commands.export import report
from lm.cli.parser import Parser
from lm.models.ngram import NGram, NGramOptions
from lm.options import option


@dataclass(frozen=True)
class TableOptions(NGramOptions):
    """For the help: a table has other defaults than a text."""

    order: int = option(None, "n (default: the table's own)")
    smoothing: str = "none"
    weights: tuple[float, ...] | None = option(None, "interpolation's weights, from the unigram up")


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="counts, separated by tabs, commas or semicolons"
    )
    add_encoding(parser)
    parser.add_output("the model file to write")
    parser.add_options(TableOptions, "smoothing")


def run(args: Namespace) -> None:
    path = output_path(args, args.output, Path(args.file).stem + ".safetensors", [args.file])
    model = NGram.from_table(args.file, args.encoding, **args.options)
    report(args, model, model.save(path, force=args.force))
