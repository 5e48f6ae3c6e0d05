"""`lm models`: list the zoo."""

import textwrap
from argparse import Namespace
from typing import Any

from lm.cli.parser import Parser, describe
from lm.cli.printing import note, say, say_fields, say_json
from lm.loading import Family, find_model
from lm.models import MODELS
from lm.options import flag, specs


def add_arguments(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", nargs="?", help="explain this one's options")


def run(args: Namespace) -> None:
    families = [find_model(args.model)] if args.model else list(MODELS.values())
    if args.json:
        say_json([_about_family(family) for family in families])
        return
    for family in families:
        options = specs(family.Options)
        say(f"{family.name:<12} {family.equation}")
        if args.model:
            say()
            say_fields({flag(name): describe(spec) for name, spec in options.items()}, indent="  ")
        else:
            flags = textwrap.fill(" ".join(map(flag, options)), 80, break_on_hyphens=False)
            say(textwrap.indent(flags, " " * 13), end="\n\n")
    if args.model:
        note("`lm train` may choose other sizes to suit the text; `lm info` shows what it chose.")
    else:
        note("`lm models MODEL` explains a model's options.")


def _about_family(family: Family) -> dict[str, Any]:
    options = {
        name: {"flag": flag(name), "default": s.default, "choices": s.choices, "help": s.help}
        for name, s in specs(family.Options).items()
    }
    about = {"name": family.name, "equation": family.equation, "causal": family.causal}
    return about | {"options": options}
