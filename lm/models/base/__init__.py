"""What the families share. A neural model of your own subclasses WindowModel or SequenceModel."""

from lm.models.base.batch import Batch
from lm.models.base.hyperparameters import (
    EmbeddingOptions,
    LayerOptions,
    Settings,
    Task,
    WindowOptions,
)
from lm.models.base.language_model import LanguageModel
from lm.models.base.model_file import Arrays, ModelFile
from lm.models.base.neural import NeuralModel, State, map_state
from lm.models.base.seeding import fork_rng
from lm.models.base.sequence import SequenceModel
from lm.models.base.window import WindowModel
