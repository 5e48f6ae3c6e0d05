"""A zoo of language models, from counted bigrams to transformers, behind one interface.

model = lm.train("gru", "shakespeare", minutes=2)
model.generate("ROMEO:", top_p=0.9, seed=1)
"""

from lm import models, text, training
from lm.comparing import compare
from lm.core import LanguageModel
from lm.errors import UserError
from lm.loading import load
from lm.mixing import mix
from lm.models import MODELS, LogLinear, NeuralModel, NGram, SequenceModel, WindowModel
from lm.options import option
from lm.plots import training_curves
from lm.training import train

__all__ = [
    "MODELS",
    "LanguageModel",
    "LogLinear",
    "NGram",
    "NeuralModel",
    "SequenceModel",
    "UserError",
    "WindowModel",
    "compare",
    "load",
    "mix",
    "models",
    "option",
    "text",
    "train",
    "training",
    "training_curves",
]
