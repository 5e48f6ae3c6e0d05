"""`lm info`: what a saved model is, and how it was trained."""

import math
from argparse import Namespace
from pathlib import Path
from typing import Any

from lm.cli.arguments import add_model_file, load_model, output_path
from lm.cli.parser import Parser
from lm.cli.printing import note, say, say_fields, say_json, text_of
from lm.inference.evaluation import conventions
from lm.inference.results import measure_key, measure_name
from lm.models.base import LanguageModel
from lm.options import as_flags, show_value
from lm.plots import training_curves
from lm.plots.formats import FORMATS
from lm.tables import Table, number, show_token

SHOWN_TOKENS = 12
SHOWN_HISTORY = 12


def add_arguments(parser: Parser) -> None:
    add_model_file(parser)
    parser.add_argument(
        "--plot",
        metavar="IMAGE",
        nargs="?",
        const=True,
        help="draw the training curves as .png, .svg or .pdf (default: a free name)",
    )
    parser.add_force()
    match parser.words:  # in `lm info --plot FILE`, FILE is the model and not the image
        case ["--plot", word, *rest] if not word.lower().endswith(FORMATS):
            parser.words = [word, *rest, "--plot"]


def run(args: Namespace) -> None:
    model = load_model(args)
    report = _about_model(model)
    if args.plot:
        output, default = None if args.plot is True else args.plot, Path(args.file).stem + ".png"
        report["plot"] = output_path(args, output, default, inputs=[args.file])
        training_curves(model).save(report["plot"], args.force)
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
    total = ["all", "", f"{model.parameter_count:,}"]
    say(Table(["block", "shape", "parameters"], rows, total=total))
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
    """The options, without any that `describe` overrides, such as an ARPA file's smoothing."""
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
    fields["imported from"] = record.get("imported", "")
    if "tokens" in record:
        steps = f"{record['steps']:,} steps, " if record["steps"] else ""
        spent = f"{steps}{record['tokens']:,} tokens in {record['seconds']:.1f} s"
        fields["trained on"] = f"{record['text']}: {spent} ({record['status']})"
        used = {name: value for name, value in record["options"].items() if value is not False}
        fields["trained with"] = " ".join(as_flags(used))
    if valid := record.get("valid"):
        figure = number(valid[measure_key(model.causal)])
        fields["valid"] = f"{measure_name(model.causal)} {figure} on {text_of(valid)}"
    return {name: value for name, value in fields.items() if value}


def _history(history: list[dict[str, Any]]) -> Table:
    """Evenly spaced validations, or entries if there are none. The last is always among them."""
    history = [entry for entry in history if entry.get("valid_loss") is not None] or history
    shown = history[:: -math.ceil(len(history) / SHOWN_HISTORY)][::-1]

    def cell(value: float | None) -> str:
        return "" if value is None else f"{value:,}" if isinstance(value, int) else number(value)

    rows = [[cell(entry.get(key)) for key in history[0]] for entry in shown]
    return Table([key.replace("_", " ") for key in history[0]], rows, left=0)
