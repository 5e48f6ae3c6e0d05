"""Searching for the options that give the lowest loss on the validation text."""

from lm.training.tuning.search import SearchOptions, Tuned, tune
