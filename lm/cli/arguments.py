"""The arguments that several commands share, above all those that name a model."""

from argparse import Action, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import minigrad as mg
from lm.cli.parser import Parser
from lm.errors import UserError
from lm.loading import find_model, is_class_path, load
from lm.models import MODELS, NeuralModel, NGram
from lm.models.base import LanguageModel
from lm.outputs import reserve_output
from lm.text import SPLITS, Files, Reading, as_source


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
    parser.add_argument(
        "files", metavar="FILE", nargs="+", help="saved models, ARPA files or tables"
    )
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


class _OneText(Action):
    """Gathers names into one source for the library, which is None if there are none."""

    def __call__(self, parser: Any, args: Namespace, names: Any, flag: Any = None) -> None:
        earlier = getattr(args, self.dest, None)
        earlier = [earlier] if isinstance(earlier, str) else earlier or ()
        setattr(args, self.dest, as_source(Files([*earlier, *names])))


def add_text(parser: Parser, nargs: str, help: str) -> None:
    """TEXT..., all read as one text."""
    parser.add_argument("text", metavar="TEXT", nargs=nargs, action=_OneText, help=help)


def add_valid(parser: Parser, help: str) -> None:
    """--valid takes one name at a time, so that it can come before the other arguments."""
    parser.add_argument(
        "--valid", metavar="TEXT", nargs=1, action=_OneText, help=f"{help} (may be repeated)"
    )


def add_reading(parser: Parser) -> None:
    """The flags for reading a text to score. How it splits into tokens is saved in the model."""
    parser.add_argument(
        "--split", choices=SPLITS, help="of a named corpus (default: test, or valid if it has none)"
    )
    parser.add_options(Reading)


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
