"""What the neural models share. A model of your own subclasses WindowModel or SequenceModel."""

from lm.models.base.batch import Batch
from lm.models.base.neural import NeuralModel, State, fork_rng, map_state
from lm.models.base.options import EmbeddingOptions, LayerOptions, Settings, Task, WindowOptions
from lm.models.base.sequence import SequenceModel
from lm.models.base.window import WindowModel

__all__ = [
    "Batch",
    "EmbeddingOptions",
    "LayerOptions",
    "NeuralModel",
    "SequenceModel",
    "Settings",
    "State",
    "Task",
    "WindowModel",
    "WindowOptions",
    "fork_rng",
    "map_state",
]
