"""`lm demo`: the worked examples."""

import inspect
from argparse import Namespace

from lm.cli.arguments import output_path
from lm.cli.parser import Parser, UsageError
from lm.cli.printing import note, say, say_fields, say_json
from lm.demos import DEMOS, demo, script, summary


def add_arguments(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help=f"one of: {', '.join(DEMOS)}")
    parser.add_output("the figure: .png, .svg or .pdf (default: NAME.png, or a free name like it)")
    parser.add_argument("--no-figure", action="store_true", help="give the numbers alone")
    parser.add_argument("--source", action="store_true", help="print the demo's script instead")


def run(args: Namespace) -> None:
    if args.name is None and (args.output is not None or args.source):
        raise UsageError("name a demo, as in `lm demo xor`. `lm demo` lists them.")
    if args.output is not None and (args.no_figure or args.source):
        raise UsageError("-o names the figure, but --no-figure and --source draw none.")
    if args.name is None:
        _list(args)
    elif not args.source:
        _run(args)
    elif args.json:
        say_json({"name": args.name, "source": inspect.getsource(script(args.name))})
    else:
        say(inspect.getsource(script(args.name)), end="")


def _list(args: Namespace) -> None:
    if args.json:
        say_json([{"name": name, "summary": summary(name)} for name in DEMOS])
    else:
        say_fields({name: summary(name) for name in DEMOS})
        note("`lm demo NAME` runs one, and `lm demo NAME --source` shows how.")


def _run(args: Namespace) -> None:
    result, path = demo(args.name), None
    if args.output is not None or (result.figure and not args.no_figure):
        path = output_path(args, args.output, f"{args.name}.png")
        result.save(path, args.force)
    if args.json:
        say_json({"name": args.name, "values": result.values, "figure": path})
    else:
        say(f"{summary(args.name)}\n\n{result}")
    if path:
        note(f"drew the figure in {path}")
