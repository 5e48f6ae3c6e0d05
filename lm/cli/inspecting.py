"""What a model is: `lm models`, `lm info` and `lm neighbours`."""

import math
import textwrap
from argparse import Namespace
from pathlib import Path
from typing import Any

from lm.cli.arguments import add_model_file, add_top, load_model, output_path
from lm.cli.parser import Parser, describe
from lm.cli.printing import note, say, say_fields, say_json, text_of
from lm.inference.evaluation import conventions
from lm.loading import Family, find_model
from lm.models import MODELS
from lm.models.base import LanguageModel
from lm.options import as_flags, flag, show_value, specs
from lm.plots import FORMATS, save_figure, training_curves
from lm.tables import Table, number, show_token

SHOWN_TOKENS = 12
SHOWN_HISTORY = 12


def models_arguments(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", nargs="?", help="explain this one's options")
    parser.add_json()


def models_command(args: Namespace) -> None:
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


def info_arguments(parser: Parser) -> None:
    add_model_file(parser)
    parser.add_argument(
        "--plot",
        metavar="IMAGE",
        nargs="?",
        const=True,
        help="draw the training curves as .png, .svg or .pdf (default: a free name)",
    )
    parser.add_force()
    parser.add_json()
    match parser.words:  # in `lm info --plot FILE`, FILE is the model and not the image
        case ["--plot", word, *rest] if not word.lower().endswith(FORMATS):
            parser.words = [word, *rest, "--plot"]


def info_command(args: Namespace) -> None:
    model = load_model(args)
    report = _about_model(model)
    if args.plot:
        output, default = None if args.plot is True else args.plot, Path(args.file).stem + ".png"
        report["plot"] = output_path(args, output, default, inputs=[args.file])
        save_figure(training_curves(model), report["plot"])
        note(f"drew the training curves in {report['plot']}")
    if args.json:
        say_json(report)
        return
    say_fields(_summary(model))
    rows = [
        [name, " × ".join(f"{n:,}" for n in block["shape"]), f"{block['parameters']:,}"]
        for name, block in report["blocks"].items()
    ]
    say()
    say(
        Table(
            ["block", "shape", "parameters"], rows, total=["all", "", f"{report['parameters']:,}"]
        )
    )
    if model.history:
        say()
        say(_history(model.history))


def _about_model(model: LanguageModel) -> dict[str, Any]:
    blocks = model.blocks().items()
    return {
        "model": model.name,
        "equation": model.equation,
        "causal": model.causal,
        **conventions(model),
        "options": _settings(model),
        "details": model.describe(),
        "parameters": model.parameter_count,
        "blocks": {name: {"shape": s, "parameters": math.prod(s)} for name, s in blocks},
        "training": model.record,
        "history": model.history,
    }


def _settings(model: LanguageModel) -> dict[str, Any]:
    """The options, but for any that the model knows better, as an ARPA file does its smoothing."""
    details = model.describe()
    options = model.options.to_dict().items()
    return {name: value for name, value in options if not isinstance(details.get(name), str)}


def _summary(model: LanguageModel) -> dict[str, str]:
    vocabulary, record = model.vocabulary, model.record
    first = " ".join(map(show_token, vocabulary.tokens[:SHOWN_TOKENS]))
    more = " …" * (len(vocabulary) > SHOWN_TOKENS)
    fields = {
        "model": model.name,
        "equation": model.equation,
        "settings": " ".join(as_flags(_settings(model))),
        **{name: show_value(value) for name, value in model.describe().items()},
        "vocabulary": f"{len(vocabulary):,} {vocabulary.kind} tokens: {first}{more}",
        "unit": model.unit,
    }
    if "tokens" in record:
        steps = f"{record['steps']:,} steps, " if record["steps"] else ""
        spent = f"{steps}{record['tokens']:,} tokens in {record['seconds']:.1f} s"
        fields["trained on"] = f"{record['text']}: {spent} ({record['status']})"
        used = {name: value for name, value in record["options"].items() if value is not False}
        fields["trained with"] = " ".join(as_flags(used))
    if valid := record.get("valid"):
        measure = "perplexity" if model.causal else "pseudo_perplexity"
        fields["valid"] = (
            f"{measure.replace('_', '-')} {number(valid[measure])} on {text_of(valid)}"
        )
    return {name: value for name, value in fields.items() if value}


def _history(history: list[dict[str, Any]]) -> Table:
    """An even choice of the validations, or of all entries if there are none. The last is kept."""
    history = [entry for entry in history if entry.get("valid_loss") is not None] or history
    shown = history[:: -math.ceil(len(history) / SHOWN_HISTORY)][::-1]

    def cell(value: float | None) -> str:
        return "" if value is None else f"{value:,}" if isinstance(value, int) else number(value)

    rows = [[cell(entry.get(key)) for key in history[0]] for entry in shown]
    return Table([key.replace("_", " ") for key in history[0]], rows, left=0)


def neighbours_arguments(parser: Parser) -> None:
    add_model_file(parser)
    parser.add_argument("word", metavar="WORD", help="a token of the model's vocabulary")
    add_top(parser)
    parser.add_json()


def neighbours_command(args: Namespace) -> None:
    found = load_model(args).neighbours(args.word, args.top)
    if args.json:
        say_json({"word": args.word, "neighbours": [each._asdict() for each in found]})
    else:
        say(Table(["token", "cosine"], [[show_token(t), f"{cosine:.3f}"] for t, cosine in found]))
