"""Optimizers, each with PyTorch's update rule, and gradient clipping."""

from minigrad.optim.methods import SGD, Adadelta, Adagrad, Adam, AdamW
from minigrad.optim.optimizer import Optimizer, clip_grad_norm

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "clip_grad_norm"]
