"""Layers: ops that hold their own parameters."""

from minigrad.nn import init
from minigrad.nn.layers import BatchNorm, Conv1d, Dropout, Embedding, LayerNorm, Linear, Sequential
from minigrad.nn.module import Buffer, Module, Parameter
from minigrad.nn.recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell, reverse

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "BatchNorm",
    "Buffer",
    "Conv1d",
    "Dropout",
    "Embedding",
    "GRUCell",
    "LSTMCell",
    "LayerNorm",
    "Linear",
    "Module",
    "Parameter",
    "RNNCell",
    "Sequential",
    "init",
    "reverse",
]
