"""From the options of a run to its optimizer: one of minigrad's, or a student's class."""

from typing import Any

import minigrad as mg
from lm.errors import UserError
from lm.loading.classes import find_class, is_class_path
from lm.models.base import NeuralModel, Settings
from lm.training.settings import OPTIMIZERS, TrainOptions


def make_optimizer(model: NeuralModel, options: TrainOptions) -> mg.optim.Optimizer:
    parameters = model.parameters()
    rate: Settings = {} if options.lr is None else {"lr": options.lr}
    optimizer: mg.optim.Optimizer
    if options.optimizer not in OPTIMIZERS:
        optimizer = own_class(options.optimizer)(parameters, **rate)
    elif options.optimizer == "sgd":
        optimizer = mg.optim.SGD(parameters, momentum=options.beta1, **rate)
    elif options.optimizer == "adagrad":
        optimizer = mg.optim.Adagrad(parameters, **rate)
    elif options.optimizer == "adadelta":
        optimizer = mg.optim.Adadelta(parameters, **rate)
    else:
        adam = mg.optim.AdamW if options.optimizer == "adamw" else mg.optim.Adam
        optimizer = adam(parameters, betas=(options.beta1, options.beta2), **rate)
    if options.eps is not None:
        if not hasattr(optimizer, "eps"):
            raise UserError(f"{type(optimizer).__name__} has no --eps")
        vars(optimizer)["eps"] = options.eps
    optimizer.weight_decay, optimizer.no_decay = options.weight_decay or 0.0, set(model.undecayed())
    return optimizer


def own_class(optimizer: str | type) -> Any:
    """The class that was given, or that FILE.py:CLASS names."""
    named = isinstance(optimizer, str) and is_class_path(optimizer)
    found = find_class(str(optimizer)) if named else optimizer
    if not (isinstance(found, type) and issubclass(found, mg.optim.Optimizer)):
        raise UserError(
            f"--optimizer must be one of {', '.join(OPTIMIZERS)}, or a subclass of "
            f"mg.optim.Optimizer (FILE.py:CLASS), not {optimizer!r}"
        )
    return found


def own_defaults(options: TrainOptions) -> Settings:
    """The rate and the weight decay that a student's class has, where the user gives none."""
    kind = own_class(options.optimizer)
    rate = {} if options.lr is None else {"lr": options.lr}
    try:
        made = kind([mg.nn.Parameter([0.0])], **rate)
    except TypeError as error:
        advice = "" if rate else ", and needs --lr unless it has a default rate"
        raise UserError(
            f"{kind.__name__} is called as {kind.__name__}(parameters, lr=...){advice} ({error})"
        ) from error
    return {"lr": made.lr, "weight_decay": made.weight_decay}
