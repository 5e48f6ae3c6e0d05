"""The table of commands, and `main`, which runs one and turns a user's mistake into a message."""

import contextlib
import errno
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from lm.cli.parser import Parser, UsageError
from lm.cli.printing import Notes, note, say, say_fields
from lm.errors import UserError, handling, in_user_code
from lm.options import suggest

# Name: (module in lm.cli, summary). The module is imported only when the command is used. It has
# NAME_arguments(parser), and NAME_command(args), which may return an exit status.
COMMANDS = {
    "models": ("inspecting", "List the zoo, each model with its equation and options"),
    "train": ("training", "Train a model on a text, and save it"),
    "eval": ("scoring", "Give a model's perplexity on a text, with the conventions behind it"),
    "score": ("scoring", "Give a sentence's probability and surprisal, token by token"),
    "predict": ("writing", "List the likeliest next tokens, or fill in a blank"),
    "sample": ("writing", "Write text by sampling, greedily or by beam search"),
    "info": ("inspecting", "Show a model's settings, vocabulary, parameters and training history"),
    "compare": ("combining", "Make a table of models against texts"),
    "mix": ("combining", "Interpolate models, with weights fitted on held-out text"),
    "tune": ("tuning", "Search for the options that give the lowest validation loss"),
    "export": ("counted", "Write a counted model as an ARPA file"),
    "table": ("counted", "Make a counted model from a table of counts, with a choice of smoothing"),
    "graph": ("drawing", "Draw a model's computation graph on a sentence"),
    "neighbours": ("inspecting", "List the words whose embeddings are nearest to a word's"),
    "gradcheck": ("checking", "Check the gradients of every op and model, or of one model"),
    "audit": ("checking", "Check that a model's probabilities sum to 1, and that it never peeks"),
    "demo": ("demos", "Run a worked example, or list them"),
}


class Terminated(KeyboardInterrupt):
    """SIGTERM, which a command takes as it does Ctrl-C."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status: 1 for a mistake, 2 for bad usage."""
    try:
        with _terminal(), handling([signal.SIGTERM], _terminate):
            status = _run(list(sys.argv[1:] if argv is None else argv))
            sys.stdout.flush()  # a closed pipe or a full disk shows here, not as Python exits
            return status
    except SystemExit as done:  # argparse leaves this way after --help
        return done.code if isinstance(done.code, int) else int(done.code is not None)
    except UserError as error:
        note(f"lm: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        _drop_output()
        # The reader has had enough, as in `lm sample FILE | head`. Windows calls that EINVAL.
        if error.errno in (errno.EPIPE, errno.EINVAL) and not error.filename:
            return 141
        place = f"{error.filename}: " if error.filename else ""
        note(f"lm: {place}{error.strerror or error}")
        return 1
    except MemoryError as error:
        note(f"lm: out of memory. {error}".strip())
        return 1
    except KeyboardInterrupt as stop:
        note("\nlm: interrupted")
        return 143 if isinstance(stop, Terminated) else 130


def build_parser(command: str, words: Sequence[str] = ()) -> Parser:
    """The parser for `lm COMMAND WORDS...`. Its flags depend on the model that the words name."""
    if command not in COMMANDS:
        hint = suggest(command, COMMANDS)
        raise UsageError(f"there is no command {command!r}.{hint} See `lm --help`.")
    parser = Parser(command, COMMANDS[command][1] + ".", words)
    _function(command, "arguments")(parser)
    return parser


def _run(words: list[str]) -> int:
    match words:
        case [] | ["-h" | "--help" | "help"]:
            say("usage: lm COMMAND ...\n\nTrain, score and sample language models.\n\ncommands:")
            say_fields({name: summary for name, (_, summary) in COMMANDS.items()}, indent="  ")
            say("\n`lm COMMAND --help` gives a command's options, and `lm --version` the version.")
            return 0
        case ["--version"]:
            from importlib.metadata import version

            say(f"minigrad-lm {version('minigrad-lm')}")
            return 0
        case ["-h" | "--help" | "help", *rest]:
            words = [*rest, "--help"]
    args = build_parser(words[0], words[1:]).parse()
    try:
        with contextlib.ExitStack() as args.until_done:
            return _function(words[0], "command")(args) or 0
    except Exception as error:
        if place := in_user_code(error):
            raise UserError(place) from error
        raise


def _function(command: str, role: str) -> Any:
    return getattr(importlib.import_module(f"lm.cli.{COMMANDS[command][0]}"), f"{command}_{role}")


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
