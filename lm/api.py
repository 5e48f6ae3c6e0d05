"""The names that `import lm` offers."""

from lm.comparison.compare import compare
from lm.comparison.mix import mix
from lm.course.grading import grade
from lm.course.handout import homework
from lm.demos import demo
from lm.errors import UserError
from lm.inference.audit import audit
from lm.loading import load, vocab
from lm.loading.gpt2 import import_model
from lm.models import (
    MODELS,
    CountedModel,
    LogLinear,
    NeuralModel,
    NGram,
    SequenceModel,
    WindowModel,
)
from lm.models.base import LanguageModel
from lm.options import option
from lm.plots import plot, training_curves
from lm.training import train
from lm.training.tuning import tune
