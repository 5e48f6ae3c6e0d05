"""What all models share: the interface, evaluation, decoding and the model file."""

from lm.core.decoding import SampleOptions
from lm.core.files import ModelFile
from lm.core.model import LanguageModel
from lm.core.outputs import choose_output, reserve_output
from lm.core.results import Continuation, Evaluation, Prediction, Score, perplexity_of

__all__ = [
    "Continuation",
    "Evaluation",
    "LanguageModel",
    "ModelFile",
    "Prediction",
    "SampleOptions",
    "Score",
    "choose_output",
    "perplexity_of",
    "reserve_output",
]
