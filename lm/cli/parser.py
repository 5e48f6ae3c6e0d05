"""The argument parser of one command, which makes flags from options dataclasses."""

import argparse
import itertools
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from lm.errors import UserError
from lm.options import Spec, flag, show_value, specs, suggest

_PLACEHOLDERS = {int: "N", float: "X", str: "NAME"}


class UsageError(UserError):
    """A command line that cannot be read."""


class Parser(argparse.ArgumentParser):
    """Reads `words`, all that was typed after the command's name.

    After `parse`, `args.options` holds the options that were typed and no others, as keywords for
    the library: it owns the defaults and the checks, so Python and the command line agree.
    """

    def __init__(self, command: str, summary: str, words: Sequence[str]) -> None:
        self.flags: set[str] = set()
        super().__init__(f"lm {command}", description=summary, allow_abbrev=False)
        self.words = list(words)
        self._specs: dict[str, Spec] = {}
        self.add_argument("--json", action="store_true", help="print the result as JSON")

    def add_argument(self, *names: Any, **settings: Any) -> argparse.Action:
        action = super().add_argument(*names, **settings)
        self.flags.update(action.option_strings)
        return action

    def add_options(self, options: type, title: str | None = None, hidden: bool = False) -> None:
        """A flag for each field of an options dataclass, unless there is one already."""
        group = self.add_argument_group(title) if title else self
        for name, spec in specs(options).items():
            if flag(name) not in self.flags:
                self._specs[name] = spec
                help = argparse.SUPPRESS if hidden else describe(spec).replace("%", "%%")
                action = group.add_argument(flag(name), help=help, **_form(spec))
                self.flags.update(action.option_strings)

    def add_output(self, help: str) -> None:
        """-o and --force, for `output_path(args, args.output, ...)`."""
        self.add_argument("-o", "--output", metavar="FILE", help=help)
        self.add_force()

    def add_force(self) -> None:
        self.add_argument("--force", action="store_true", help="replace the output if it exists")

    def parse(self) -> Namespace:
        words = self._join_lists(self.words)
        # Intermixed parsing lets a flag come between two names, but it mishandles "--".
        parse = self.parse_known_args if "--" in words else self.parse_known_intermixed_args
        args, left_over = parse(words)
        if flags := [word.split("=")[0] for word in left_over if word.startswith("-")]:
            hint = suggest(flags[0], self.flags)
            self.error(f"there is no option {flags[0]}.{hint}")
        if left_over:
            samples = "--prefix" in self.flags
            hint = (
                "Give a text to continue as --prefix" if samples else "Put quotes round a sentence"
            )
            self.error(f"{left_over[0]!r} is one argument too many. {hint}.")
        args.options = {name: vars(args).pop(name) for name in self._specs if name in args}
        return args

    def error(self, message: str) -> NoReturn:
        stop = "" if message.endswith((".", "?")) else "."
        raise UsageError(f"{message}{stop} See `{self.prog} --help`.")

    def _join_lists(self, words: list[str]) -> list[str]:
        """Read `--hidden 64 32` as `--hidden 64,32`, without swallowing a file's name after it."""
        lists = {flag(name): spec for name, spec in self._specs.items() if spec.many}
        joined: list[str] = []
        for before, word in itertools.pairwise(["", *words]):
            spec = lists.get(joined[-2]) if len(joined) >= 2 and before != "--" else None
            if spec and _is_value(word, spec):
                joined[-1] += f",{word}"
            else:
                joined.append(word)
        return joined


def _is_value(word: str, spec: Spec) -> bool:
    if spec.kind is str:
        return word in (spec.choices or ())
    try:
        spec.kind(word)
    except ValueError:
        return False
    return True


def _form(spec: Spec) -> Mapping[str, Any]:
    """A switch, or a value left as text for `Spec.check`. One that isn't typed is left out."""
    if spec.kind is bool:
        return {"default": argparse.SUPPRESS, "action": argparse.BooleanOptionalAction}
    if spec.repeated:
        return {"default": argparse.SUPPRESS, "action": "append", "metavar": spec.name.upper()}
    metavar = _PLACEHOLDERS[spec.kind] + ("[,...]" if spec.many else "")
    return {"default": argparse.SUPPRESS, "metavar": metavar}


def describe(spec: Spec) -> str:
    """An option's help, with its choices and its default."""
    choices = f"{' | '.join(map(str, spec.choices))}: " if spec.choices else ""
    silent = spec.default in (None, ()) or spec.default is False
    return choices + spec.help + ("" if silent else f" (default: {show_value(spec.default)})")
