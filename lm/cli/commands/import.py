"""`lm import`: make a model of ours from a GPT-2."""

from argparse import Namespace
from pathlib import Path

from lm.cli.arguments import output_path
from lm.cli.parser import Parser
from lm.cli.printing import say, say_json
from lm.loading.gpt2 import import_model


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "source", metavar="SOURCE", help="a folder, or a name on the hub: openai-community/gpt2"
    )
    parser.add_output("where to save the model (default: a free name, such as gpt2.safetensors)")


def run(args: Namespace) -> None:
    folder = Path(args.source).expanduser().resolve()
    path = output_path(args, args.output, f"{folder.name}.safetensors", folder.glob("*"))
    model = import_model(args.source, path, args.force)
    if args.json:
        say_json({"output": str(path), "model": model.name, "parameters": model.parameter_count})
    else:
        say(f"wrote {path}, a {model.name} with {model.parameter_count:,} parameters")
