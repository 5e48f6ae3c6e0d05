"""A file for each command. It has `add_arguments(parser)`, and `run(args)`, which may return an exit
status. lm/cli/dispatch.py lists the commands, and imports only the one that is used.
"""
