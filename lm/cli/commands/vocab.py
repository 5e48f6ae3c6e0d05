"""`lm vocab`: one vocabulary for the models of several texts."""

from argparse import Namespace

from lm.cli.arguments import add_text, output_path
from lm.cli.parser import Parser
from lm.cli.printing import say_fields, say_json
from lm.loading import vocab
from lm.text import VocabularyOptions, files_of


def add_arguments(parser: Parser) -> None:
    add_text(parser, "+", "files, folders or corpora; a corpus gives its training split")
    parser.add_output("where to write the list (default: a free name, such as vocab.txt)")
    parser.add_options(VocabularyOptions, "reading the texts")


def run(args: Namespace) -> None:
    path = output_path(args, args.output, "vocab.txt", inputs=files_of(args.text))
    vocabulary = vocab(args.text, path, args.force, **args.options)
    if args.json:
        say_json({"file": path, "tokens": vocabulary.kind, "vocabulary": len(vocabulary)})
    else:
        say_fields({"vocabulary": f"{len(vocabulary):,} {vocabulary.kind} tokens", "saved": path})
