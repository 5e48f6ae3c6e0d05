"""The zoo: one file for each family, and the table of them by name."""

from lm.models.base import Batch, LanguageModel, NeuralModel, SequenceModel, WindowModel
from lm.models.bengio import Bengio
from lm.models.birnn import BiRNN
from lm.models.cnn import CNN
from lm.models.counted import CountedModel
from lm.models.feedforward import FeedForward
from lm.models.logbilinear import LogBilinear
from lm.models.loglinear import LogLinear
from lm.models.ngram import NGram
from lm.models.recurrent import GRU, LSTM, RNN
from lm.models.transformer import Transformer

_ZOO = (NGram, LogLinear, LogBilinear, FeedForward, Bengio, CNN, RNN, GRU, LSTM, BiRNN, Transformer)
MODELS: dict[str, type[LanguageModel]] = {family.name: family for family in _ZOO}
