"""The table of commands, and `main`, which runs one and turns a user's mistake into a message."""

import contextlib
import errno
import importlib
import io
import logging
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence

from lm.cli.parser import Parser, UsageError
from lm.cli.printing import Notes, note, say, say_fields
from lm.errors import UserError, handling, in_user_code
from lm.options import suggest

# Each has a file in commands/, which is imported only when it is used, so `lm --help` is quick.
COMMANDS = {
    "models": "List the zoo, each model with its equation and options",
    "vocab": "Write a vocabulary for the models of several texts to share",
    "train": "Train a model on a text, and save it",
    "eval": "Give a model's perplexity and bits per byte on a text, with the conventions",
    "score": "Give a sentence's probability and surprisal, token by token",
    "predict": "List the likeliest next tokens, or fill in a blank",
    "sample": "Write text by sampling, greedily or by beam search",
    "info": "Show a model's settings, vocabulary, parameters and training history",
    "compare": "Make a table of models against texts",
    "mix": "Interpolate models, with weights fitted on held-out text",
    "tune": "Search for the options that give the lowest validation loss",
    "import": "Make a model of ours from a GPT-2, in a folder or on the Hugging Face hub",
    "export": "Write a counted model as an ARPA file",
    "table": "Make a counted model from a table of counts, with a choice of smoothing",
    "plot": "Draw what a model has learnt: embeddings, surprisal, attention and more",
    "graph": "Draw a model's computation graph on a sentence",
    "neighbours": "List the words whose embeddings are nearest to a word's",
    "gradcheck": "Check the gradients of every op and model, or of one model",
    "audit": "Check that a model's probabilities sum to 1, and that it never peeks",
    "demo": "Run a worked example, or list them",
    "homework": "Write an assignment's handout, or list the assignments",
    "grade": "Grade submissions of an assignment, and explain each lost point",
}


class Terminated(KeyboardInterrupt):
    """SIGTERM, which a command takes as it does Ctrl-C."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status: 1 for a mistake, 2 for bad usage."""
    try:
        with _terminal(), handling([signal.SIGTERM], _terminate):
            args = _parse(list(sys.argv[1:] if argv is None else argv))
            with contextlib.ExitStack() as args.until_done:  # it holds the locks on outputs
                status = args.run(args) or 0
            sys.stdout.flush()  # a closed pipe or a full disk shows here, not as Python exits
            return status
    except BaseException as error:
        return _report(error)


def build_parser(command: str, words: Sequence[str] = ()) -> Parser:
    """The parser for `lm COMMAND WORDS...`. Its flags depend on the model that the words name."""
    if command not in COMMANDS:
        hint = suggest(command, COMMANDS)
        raise UsageError(f"there is no command {command!r}.{hint} See `lm --help`.")
    module = importlib.import_module(f"lm.cli.commands.{command}")
    parser = Parser(command, COMMANDS[command] + ".", words)
    module.add_arguments(parser)
    parser.set_defaults(run=module.run)
    return parser


def _parse(words: list[str]) -> Namespace:
    match words:
        case [] | ["-h" | "--help" | "help"]:
            return Namespace(run=_help)
        case ["--version"]:
            return Namespace(run=_version)
        case ["-h" | "--help" | "help", *rest]:
            words = [*rest, "--help"]
    return build_parser(words[0], words[1:]).parse()


def _help(args: Namespace) -> None:
    say("usage: lm COMMAND ...\n\nTrain, score and sample language models.\n\ncommands:")
    say_fields(COMMANDS, indent="  ")
    say("\n`lm COMMAND --help` gives a command's options, and `lm --version` the version.")


def _version(args: Namespace) -> None:
    from importlib.metadata import version

    say(f"minigrad-lm {version('minigrad-lm')}")


def _report(error: BaseException) -> int:
    """Print one message, and choose the exit status. Only a bug in lm keeps its traceback."""
    if isinstance(error, Exception) and (place := in_user_code(error)):
        error = UserError(place)
    match error:
        case SystemExit(code=code):  # argparse leaves this way after --help
            return code if isinstance(code, int) else int(code is not None)
        case KeyboardInterrupt():
            note("\nlm: interrupted")
            return 143 if isinstance(error, Terminated) else 130
        case UserError():
            note(f"lm: {error}")
        case MemoryError():
            note(f"lm: out of memory. {error}".strip())
        case OSError():
            _drop_output()
            # The reader has closed the pipe, as in `lm sample FILE | head`. Windows says EINVAL.
            if error.errno in (errno.EPIPE, errno.EINVAL) and not error.filename:
                return 141
            file = f"{error.filename}: " if error.filename else ""
            note(f"lm: {file}{error.strerror or error}")
        case _:
            raise error
    return 2 if isinstance(error, UsageError) else 1


@contextlib.contextmanager
def _terminal() -> Iterator[None]:
    """Show the library's notes, and write any token to a pipe or a file as UTF-8."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )
    log, handler = logging.getLogger("lm"), Notes()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _terminate(number: int, frame: object) -> None:
    """Left to itself, SIGTERM ends Python on the spot, and scratch files stay behind."""
    raise Terminated


def _drop_output() -> None:
    """If standard output is what failed, keep Python from trying it again as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
