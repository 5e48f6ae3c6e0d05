"""The names that `import lm` offers."""

from lm.auditing import audit
from lm.comparing import compare
from lm.core import LanguageModel
from lm.demos import demo
from lm.errors import UserError
from lm.loading import load
from lm.mixing import mix
from lm.models import MODELS, LogLinear, NeuralModel, NGram, SequenceModel, WindowModel
from lm.options import option
from lm.plots import training_curves
from lm.training import train
from lm.tuning import tune

__all__ = [
    "MODELS",
    "LanguageModel",
    "LogLinear",
    "NGram",
    "NeuralModel",
    "SequenceModel",
    "UserError",
    "WindowModel",
    "audit",
    "compare",
    "demo",
    "load",
    "mix",
    "option",
    "train",
    "training_curves",
    "tune",
]
