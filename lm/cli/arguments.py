"""The arguments that several commands share, above all those that name a model."""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import minigrad as mg
from lm.cli.parser import Parser
from lm.errors import UserError
from lm.loading import find_model, is_class_path, load
from lm.models import MODELS, NeuralModel, NGram
from lm.models.base import LanguageModel
from lm.outputs import reserve_output
from lm.text import SPLITS


def add_model_options(parser: Parser) -> None:
    """Flags for the shape of the model that the command line names. Call this last.

    The other families' flags are accepted but not shown, so that the library can say
    "gru has no option --order".
    """
    named = next((word for word in parser.words if word in MODELS or is_class_path(word)), None)
    if named:
        family = find_model(named)
        parser.add_options(family.Options, f"options of {family.name}")
    else:
        parser.epilog = f"`{parser.prog} MODEL --help` adds the options of that model."
    for family in MODELS.values():
        parser.add_options(family.Options, hidden=True)


def add_model_files(parser: Parser) -> None:
    """FILE... and the flags for loading them, for `load_models(args)`."""
    parser.add_argument("files", metavar="FILE", nargs="+", help="models with the same vocabulary")
    add_loading(parser)


def add_model_file(parser: Parser) -> None:
    """FILE and the flags for loading it, for `load_model(args)`."""
    parser.add_argument("file", metavar="FILE", help="a saved model, ARPA file or table of counts")
    add_loading(parser)


def add_loading(parser: Parser) -> None:
    parser.add_argument(
        "--model",
        dest="classes",
        action="append",
        metavar="FILE.py:CLASS",
        help="your own class, if the model was trained with one",
    )
    parser.add_argument(
        "--model-encoding",
        default="utf-8",
        metavar="ENCODING",
        help="of an ARPA file or a table of counts (default: utf-8)",
    )
    add_device(parser)


def add_device(parser: Parser) -> None:
    parser.add_argument("--device", choices=("cpu", "cuda"), help="where to compute (default: cpu)")
    parser.add_argument(
        "--no-compile",
        action="store_true",
        help="run a neural model op by op, with no generated code",
    )


def use_device(args: Namespace, device: str | None) -> None:
    """Act on the flags of `add_device`."""
    if args.no_compile:
        args.until_done.enter_context(mg.unfused())
    if device is not None:
        try:
            mg.set_device(device)
        except (ImportError, RuntimeError, ValueError) as error:
            raise UserError(str(error)) from None


def load_model(args: Namespace, path: str | None = None) -> LanguageModel:
    """The model in `path` or else `args.file`, on `args.device`."""
    use_device(args, args.device)
    try:
        return load(args.file if path is None else path, args.classes, encoding=args.model_encoding)
    except UserError as error:  # here --encoding is the flag for the text, not for the model
        raise UserError(str(error).replace("--encoding", "--model-encoding")) from error


def load_models(args: Namespace) -> dict[str, LanguageModel]:
    return {path: load_model(args, path) for path in args.files}


def load_neural_model(args: Namespace, needed: str) -> NeuralModel:
    """The model in the file `args.model`, for a command that takes a family's name too."""
    if args.options or getattr(args, "tokens", None):
        raise UserError(f"{args.model} is a saved model, and its options are fixed")
    model = load_model(args, args.model)
    if not isinstance(model, NeuralModel):
        raise UserError(f"{args.model} is no neural model, so it has no {needed}")
    return model


def counted_model(model: LanguageModel) -> NGram:
    if not isinstance(model, NGram):
        raise UserError(f"--exact needs the counts of an ngram, and this is a {model.name} model")
    return model


def add_reading(parser: Parser) -> None:
    """The flags for reading a text to score. How it splits into tokens is saved in the model."""
    parser.add_argument(
        "--split", choices=SPLITS, help="of a named corpus (default: test, or valid if it has none)"
    )
    add_encoding(parser)


def add_encoding(parser: Parser, of: str = "a text with no byte-order mark") -> None:
    parser.add_argument("--encoding", default="utf-8", help=f"of {of} (default: utf-8)")


def add_exact(parser: Parser) -> None:
    parser.add_argument("--exact", action="store_true", help="add fractions, for a counted model")


def add_top(parser: Parser) -> None:
    parser.add_argument("--top", metavar="N", default=10, help="how many to list (default: 10)")


def output_path(
    args: Namespace, output: str | None, default: str, inputs: Iterable[object] = ()
) -> Path:
    """Where to write. The name is this command's until it ends."""
    reservation = reserve_output(output, default, inputs=inputs, force=args.force)
    return args.until_done.enter_context(reservation)
