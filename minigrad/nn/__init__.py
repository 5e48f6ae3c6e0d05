"""Layers: ops that hold their own parameters."""

from minigrad.nn.layers import Conv1d, Dropout, Embedding, LayerNorm, Linear, Sequential
from minigrad.nn.module import Module, Parameter
from minigrad.nn.recurrent import GRU, LSTM, RNN, reverse

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Conv1d",
    "Dropout",
    "Embedding",
    "LayerNorm",
    "Linear",
    "Module",
    "Parameter",
    "Sequential",
    "reverse",
]
