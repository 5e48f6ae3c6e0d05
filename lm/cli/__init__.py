"""The `lm` command: argument parsing and printing, over the library."""

from lm.cli.dispatch import COMMANDS, build_parser, main
