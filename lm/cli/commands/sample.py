"""`lm sample`: generate text."""

import sys
from argparse import Namespace
from collections.abc import Iterator

from lm.cli.arguments import add_model_file, load_model
from lm.cli.parser import Parser
from lm.cli.printing import note, say, say_json
from lm.inference.decoding import SampleOptions
from lm.models.base import LanguageModel
from lm.tables import number


def add_arguments(parser: Parser) -> None:
    add_model_file(parser)
    parser.add_argument("--prefix", default="", metavar="TEXT", help="the text to continue")
    parser.add_options(SampleOptions)


def run(args: Namespace) -> None:
    options = SampleOptions(**args.options)
    model = load_model(args)
    if options.beam:
        _search(model, args)
        return
    streams = model.streams(args.prefix, **args.options)
    if args.json:
        samples = ["".join(pieces) for pieces in streams]
        say_json({"prefix": args.prefix, "samples": samples} | model.compile_summary())
        return
    for index, pieces in enumerate(streams):
        _say_sample(model, index, pieces)


def _search(model: LanguageModel, args: Namespace) -> None:
    found = model.beam_search(args.prefix, **args.options)
    if args.json:
        samples, log_probs = [each.text for each in found], [each.log_prob for each in found]
        found_json = {"prefix": args.prefix, "samples": samples, "log_probs": log_probs}
        say_json(found_json | model.compile_summary())
        return
    for index, each in enumerate(found):
        _say_sample(model, index, iter([each.text]))
        sys.stdout.flush()
        note(f"probability {number(each.probability)} after the prefix (log {each.log_prob:.4f})")


def _say_sample(model: LanguageModel, index: int, pieces: Iterator[str]) -> None:
    """A line for each sample; a rule between them if a sample may run over several lines."""
    if index and model.unit == "stream":
        say("-" * 20)
    watched = sys.stdout.isatty()
    for piece in pieces:
        say(piece, end="")
        if watched or piece == "\n":
            sys.stdout.flush()
    say()
