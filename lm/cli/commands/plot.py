"""`lm plot`: pictures of what a model has learnt."""

import os
from argparse import Namespace, RawDescriptionHelpFormatter
from pathlib import Path

from lm.cli.arguments import add_loading, load_models, output_path
from lm.cli.parser import Parser, UsageError
from lm.cli.printing import note, say, say_json
from lm.models.base.model_file import is_model_file
from lm.plots import KINDS, module_of, plot, reading_of
from lm.plots.formats import check_format
from lm.plots.reading import SearchOptions
from lm.text.sources import Reading, input_blocks


def add_arguments(parser: Parser) -> None:
    """The arguments depend on the kind, which comes first."""
    parser.add_argument("kind", metavar="KIND", help="what to draw")
    name = parser.words[0] if parser.words and not parser.words[0].startswith("-") else None
    name = next((word for word in parser.words if word in KINDS), name)
    if name is None:
        lines = [f"  {name:<12}{kind.summary}" for name, kind in KINDS.items()]
        more = "`lm plot KIND --help` gives a kind's options."
        parser.epilog = "\n".join(["kinds:", *lines, "", more])
        parser.formatter_class = RawDescriptionHelpFormatter
        parser.usage = "lm plot KIND FILE... [TEXT] [-o FILE]"
        return
    module, kind = module_of(name), KINDS[name]
    parser.description = f"Draw {kind.summary}."
    models = "saved models" if kind.several else "a saved model"
    parser.add_argument("files", metavar="FILE", nargs="+" if kind.several else 1, help=models)
    parser.set_defaults(text=None, no_figure=False)
    if kind.text != "none":
        count = "?" if kind.text == "optional" else None
        parser.add_argument("text", metavar="TEXT", nargs=count, help="a text, its file, or -")
        parser.add_options(Reading, "reading a file")
    parser.add_output(f"a .png, .svg or .pdf file (default: {name}.png, or a free name like it)")
    parser.add_argument("--title", metavar="TEXT", help="in place of the usual one")
    if name in ("surprisal", "units"):
        parser.add_argument("--no-figure", action="store_true", help="colour the terminal alone")
    if issubclass(module.Options, SearchOptions):
        searched = "a file or corpus to search (default: the one that the model was trained on)"
        parser.add_argument("--on", metavar="TEXT", help=searched)
    parser.add_options(module.Options, f"options of {name}")
    add_loading(parser)


def run(args: Namespace) -> None:
    module_of(args.kind)  # the kind may have been typed after a model
    missing = [file for file in args.files[1:] if not Path(file).expanduser().exists()]
    if missing and args.text is not None:
        raise UsageError(f"there is no model file {missing[0]!r}. Put quotes round a sentence.")
    if args.no_figure and args.output is not None:
        raise UsageError("-o names the figure, but --no-figure draws none.")
    options = args.options | ({"on": args.on} if "on" in args else {})
    text, path = _text(args, reading_of(options)), None
    if not args.no_figure:
        inputs = [*args.files, text, options.get("on")]
        path = output_path(args, args.output, f"{args.kind}.png", inputs)
        check_format(path)
    figure = plot(args.kind, load_models(args), text, title=args.title, **options)
    if path:
        figure.save(path, args.force)
    if args.json:
        say_json({"kind": args.kind, "file": path, "values": figure.values})
        return
    for passage in figure.passages:
        if not passage.in_terminal():
            say(passage if args.no_figure else passage.heading)
    if path:
        say(path)


def _text(args: Namespace, reading: Reading) -> str | Path | None:
    """The text itself, or the file that it names. A pipe is a file, too."""
    if args.text == "-":
        return "".join(input_blocks(reading))
    if args.text is None or not os.path.exists(args.text) or os.path.isdir(args.text):
        return args.text
    if os.path.isfile(args.text) and is_model_file(args.text):
        several = KINDS[args.kind].several
        advice = "Give a text after the models" if several else f"plot {args.kind} takes one model"
        raise UsageError(f"{args.text} is a model, not a text. {advice}.")
    note(f"reading the text in {args.text}")
    return Path(args.text)
