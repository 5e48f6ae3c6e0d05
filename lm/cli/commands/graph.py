"""`lm graph`: draw a model's computation graph."""

import os
from argparse import BooleanOptionalAction, Namespace
from pathlib import Path

import minigrad as mg
from lm.cli.arguments import (
    add_loading,
    add_model_options,
    load_neural_model,
    output_path,
    use_device,
)
from lm.cli.parser import Parser
from lm.cli.printing import note, say, say_json
from lm.errors import UserError
from lm.loading import find_model, is_class_path
from lm.models import MODELS, NeuralModel
from lm.models.base import fork_rng
from lm.options import at_least, split_options
from lm.tables import brief_list
from lm.text import Text, TextOptions, load_dataset
from lm.text.tokens import KINDS

MOST_TOKENS = 2000
ENDINGS = (".svg", ".png", ".pdf", ".dot", ".html")


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL_OR_FILE", help="a name in the zoo, FILE.py:CLASS or a saved model")
    add("text", nargs="?", default="I love food", help='a sentence (default: "I love food")')
    parser.add_output("a .svg, .png, .pdf or .dot picture, or an .html page that steps through it")
    add("--gradients", action="store_true", help="show their sizes, by number and colour")
    add("--depth", type=int, metavar="N", help="levels of modules to open (default: to suit)")
    add("--open", action="append", metavar="OP", help='show a fused op as its definition, or "all"')
    add("--fold", action=BooleanOptionalAction, help="draw repeated steps once (default: if many)")
    add("--plumbing", action="store_true", help="a node for every op, even reshapes and transposes")
    add("--limit", type=int, default=100, metavar="N", help="the most nodes to draw (default: 100)")
    add("--title", metavar="TEXT", help="a caption")
    add("--tokens", choices=KINDS, help="what a token is, for a new model (default: word)")
    add("--seed", type=int, default=0, metavar="N", help="for a new model's weights")
    add_loading(parser)
    add_model_options(parser)


def run(args: Namespace) -> None:
    if args.output is not None and Path(args.output).suffix.lower() not in ENDINGS:
        endings = ", ".join(ENDINGS)
        raise UserError(f"cannot draw to {args.output}: the name must end in one of {endings}")
    at_least(0, depth=args.depth, seed=args.seed)
    at_least(8, limit=args.limit)
    if not args.text.strip():
        raise UserError("the text holds no tokens, so there is nothing to draw")
    is_file = args.model not in MODELS and not is_class_path(args.model) and _is_path(args.model)
    model = _saved_model(args) if is_file else _new_model(args)
    path = output_path(args, args.output, f"{model.name}.svg", inputs=[args.model])
    text = Text.from_string(args.text, model.vocabulary, model.unit)
    if len(text) > MOST_TOKENS:
        raise UserError(f"a graph is drawn for at most {MOST_TOKENS:,} tokens, not {len(text):,}")
    loss = model.loss(text)
    try:
        drawing = mg.draw(
            loss,
            gradients=args.gradients,
            depth=args.depth,
            opened="all" in (args.open or ()) or args.open or False,
            fold=args.fold,
            plumbing=args.plumbing,
            limit=args.limit,
            title=args.title,
        )
    except ValueError as error:
        raise UserError(str(error).removeprefix("draw: ")) from None
    drawing.save(path)
    if args.json:
        say_json({"file": path, "model": model.name, "tokens": len(text), "loss": loss.item()})
    else:
        say(path)


def _is_path(word: str) -> bool:
    return os.path.exists(word) or not word.isidentifier()


def _new_model(args: Namespace) -> NeuralModel:
    """An untrained model, whose vocabulary is the sentence's."""
    use_device(args, args.device)
    family = find_model(args.model)
    if not issubclass(family, NeuralModel):
        raise UserError(f"{args.model} is no neural model, so it has no computation graph")
    (options,) = split_options(args.options, family.Options, owner=family.name)
    text_options = TextOptions(tokens=args.tokens, unit="line", min_count=1)
    dataset = load_dataset(args.text.splitlines(), text_options, counted=True)
    with fork_rng(args.seed):
        return family.for_text(dataset.vocabulary, dataset.train, options)


def _saved_model(args: Namespace) -> NeuralModel:
    model = load_neural_model(args, "computation graph")
    if unseen := model.vocabulary.unseen(args.text):
        note(f"Not in the vocabulary, so read as <unk>: {brief_list(unseen)}")
    return model
