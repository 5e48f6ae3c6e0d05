"""What the neural models share. A model of your own subclasses WindowModel or SequenceModel."""

from lm.models.base.batch import Batch
from lm.models.base.logits import Affine, Logits
from lm.models.base.neural import NeuralModel, State, map_state
from lm.models.base.options import EmbeddingOptions, LayerOptions, NeuralOptions, WindowOptions
from lm.models.base.parts import ACTIVATIONS, Activation, extend, weights
from lm.models.base.sequence import SequenceModel
from lm.models.base.window import WindowModel

__all__ = [
    "ACTIVATIONS",
    "Activation",
    "Affine",
    "Batch",
    "EmbeddingOptions",
    "LayerOptions",
    "Logits",
    "NeuralModel",
    "NeuralOptions",
    "SequenceModel",
    "State",
    "WindowModel",
    "WindowOptions",
    "extend",
    "map_state",
    "weights",
]
