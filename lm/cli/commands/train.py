"""`lm train`: train a model, and report how it went."""

from argparse import Namespace

from lm.cli.arguments import add_device, add_model_options, add_text, add_valid, use_device
from lm.cli.parser import Parser
from lm.cli.printing import note, say_fields, say_json, text_of
from lm.inference.results import measure_key, measure_name
from lm.models import MODELS
from lm.models.base import LanguageModel
from lm.text import CORPORA, TextOptions
from lm.training import Interrupted, TrainOptions, launched, train, train_together


def add_training(parser: Parser, title: str) -> None:
    """All that `lm train` and `lm tune` share. Call this last."""
    parser.add_argument("model", metavar="MODEL", help=f"{', '.join(MODELS)}, or FILE.py:CLASS")
    corpora = ", ".join(CORPORA)
    add_text(parser, "*", f"files, a folder, or a corpus: {corpora} (default: the built-in text)")
    add_valid(parser, "validate on this, not on a part of TEXT")
    parser.add_argument(
        "--vocab",
        metavar="FILE",
        help="take the vocabulary of a list from `lm vocab`, or of a model",
    )
    add_device(parser)
    parser.add_options(TextOptions, "reading the text")
    parser.add_options(TrainOptions, title)
    add_model_options(parser)


def add_arguments(parser: Parser) -> None:
    parser.add_output("where to save the model (default: a free name, such as gru.safetensors)")
    parser.add_argument("--resume", action="store_true", help="go on with an interrupted run")
    add_training(parser, "training a neural model (defaults are chosen to suit the text)")
    parser.epilog = parser.epilog or (
        "Sizes, tying, dropout and the like are chosen to suit the text, in place of the plain "
        "defaults shown here. `lm info FILE` shows what was chosen."
    )


def run(args: Namespace) -> None:
    # Under mpiexec, each rank is given its own GPU later.
    use_device(args, args.device if launched() <= 1 else None)
    try:
        model = (train_together if launched() else train)(
            args.model,
            args.text,
            valid=args.valid,
            vocab=args.vocab,
            output=True if args.output is None else args.output,
            force=args.force,
            resume=args.resume,
            device=args.device,
            **args.options,
        )
    except Interrupted as stop:
        note(stop)
        model = stop.model
    if model is not None:  # under mpiexec, only rank 0 reports
        report(model, args.json)


def report(model: LanguageModel, as_json: bool) -> None:
    record = model.record
    if as_json:
        options = record["options"] | model.options.to_dict()
        internal = ("given", "split", "gap", "checksum")
        shown = {name: value for name, value in record.items() if name not in internal}
        about = {"model": model.name, "parameters": model.parameter_count}
        say_json(about | shown | {"options": options} | model.compile_summary())
        return
    spent = f"{record['tokens']:,} tokens in {record['seconds']:.1f} s"
    fields = {
        "model": f"{model.name}, {model.parameter_count:,} parameters",
        "trained": f"{record['steps']:,} steps, {spent}" if record["steps"] else spent,
    }
    if valid := record["valid"]:
        bits = f"{valid['bits_per_byte']:.3f} bits per byte, " if "bits_per_byte" in valid else ""
        fields["valid"] = (
            f"{measure_name(model.causal)} {valid[measure_key(model.causal)]:.4g}, "
            f"loss {valid['loss']:.4f} nats, {bits}{valid['unknown_rate']:.1%} unknown, "
            f"on {text_of(valid)}"
        )
    say_fields(fields | {"saved": record["file"]})
