"""`lm tune`: search for hyperparameters."""

from argparse import Namespace

from lm.cli.arguments import use_device
from lm.cli.commands.train import add_training
from lm.cli.parser import Parser
from lm.cli.printing import note, say, say_fields, say_json
from lm.inference.results import measure_name
from lm.training.tuning import SearchOptions, tune


def add_arguments(parser: Parser) -> None:
    parser.add_options(SearchOptions)
    parser.add_argument(
        "--storage",
        metavar="FILE",
        help="a file, or a database's URL, that keeps the trials and that workers can share "
        "(default: a file here, named after the search)",
    )
    add_training(parser, "training in each trial (an option that you give stays fixed)")


def run(args: Namespace) -> int:
    use_device(args, args.device)
    storage = args.storage or True
    texts = {"valid": args.valid, "vocab": args.vocab}
    best = tune(args.model, args.text, storage=storage, device=args.device, **texts, **args.options)
    if best.interrupted:
        note("the search was stopped; the same command goes on with it")
    if args.json:
        say_json(best)
    else:
        measure = measure_name(best.causal)
        fields = {
            "trials": f"{len(best.trials):,}" + (f", in {best.storage}" if best.storage else ""),
            "best": f"valid {measure} {best.perplexity:.4g}, loss {best.loss:.4f} nats",
        }
        if best.default_loss is not None:
            fields["defaults"] = f"loss {best.default_loss:.4f} nats"
        say_fields(fields)
        say(f"\n{best.command}")
    return 130 if best.interrupted else 0
