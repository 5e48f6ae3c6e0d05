"""`lm audit`: does a model's distribution sum to 1, and does it never see its target?"""

from argparse import Namespace

from lm.cli.arguments import add_model_file, add_text, load_model
from lm.cli.parser import Parser
from lm.cli.printing import say, say_json
from lm.inference.audit import audit
from lm.text import Reading, load_text


def add_arguments(parser: Parser) -> None:
    add_model_file(parser)
    add_text(parser, "*", "files, a folder or a corpus (default: tokens drawn at random)")
    parser.add_argument("--length", type=int, default=48, metavar="N", help="tokens (default: 48)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for the random tokens")
    parser.add_options(Reading)


def run(args: Namespace) -> int:
    model = load_model(args)
    text = args.text and load_text(args.text, model.vocabulary, model.unit, **args.options)
    result = audit(model, text, length=args.length, seed=args.seed)
    (say_json if args.json else say)(result)
    return int(not result)
