"""Which options a search varies, and over what. The others keep the defaults of `lm train`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lm.loading import Family
from lm.models import MODELS, NGram
from lm.models.base import Settings
from lm.options import Spec, specs


class Range(NamedTuple):
    """An interval to search: of whole numbers, if `low` is an int."""

    low: float
    high: float
    log: bool = False


Space = dict[str, Range | Sequence[Any]]

RATES = {
    "sgd": Range(0.02, 3.0, log=True),
    "adagrad": Range(0.02, 3.0, log=True),
    "adadelta": Range(0.1, 5.0, log=True),
}
ADAM_RATES = Range(5e-4, 3e-2, log=True)
FINE_TUNING_RATES = Range(1e-5, 1e-2, log=True)


def propose(trial: Any, family: Family, words: bool, fixed: Settings) -> Settings:
    """One trial's values for the options that are not `fixed`. `words`: are the tokens words?"""

    def draw(space: Space) -> Settings:
        return {name: _draw(trial, name, space[name]) for name in space if name not in fixed}

    if issubclass(family, NGram):
        chosen = draw(_counted(words, fixed))
        return chosen | draw(_smoothing((chosen | fixed)["smoothing"]))
    chosen = draw(
        ({} if family.counted else _training(family, fixed)) | _shape(family, words, fixed)
    )
    if "dim" in chosen:  # the heads must divide it
        heads = fixed.get("heads", 1)
        chosen["dim"] = math.ceil(chosen["dim"] / heads) * heads
    return chosen


def _draw(trial: Any, name: str, values: Range | Sequence[Any]) -> Any:
    if not isinstance(values, Range):
        return trial.suggest_categorical(name, values)
    if isinstance(values.low, int):
        value = trial.suggest_int(name, values.low, values.high, log=values.log)
        # Sizes that are multiples of 8 multiply faster, and can be shared among heads.
        return 8 * round(value / 8) if name in ("dim", "hidden") and value > 8 else value
    value = trial.suggest_float(name, values.low, values.high, log=values.log)
    return float(f"{value:.3g}")  # what is tried is what is printed


def _counted(words: bool, fixed: Settings) -> Space:
    smoothings = ("modified-kneser-ney", "kneser-ney", "interpolation", "add-k")
    order = {} if "weights" in fixed else {"order": Range(2, 6 if words else 10)}
    return {"smoothing": smoothings, **order}


def _smoothing(name: str) -> Space:
    if name == "add-k":
        return {"k": Range(1e-4, 1.0, log=True)}
    return {"discount": Range(0.3, 1.0)} if name == "kneser-ney" else {}


def _training(family: Any, fixed: Settings) -> Space:
    optimizer = fixed.get("optimizer", family.usual_optimizer)
    # Only AdamW's weight decay is decoupled from the gradient. The others need far less of it.
    decay = Range(1e-3, 1.0, log=True) if optimizer == "adamw" else Range(1e-7, 1e-3, log=True)
    adam = FINE_TUNING_RATES if "init" in fixed else ADAM_RATES
    return {"lr": RATES.get(optimizer, adam), "weight_decay": decay}


def _shape(family: Family, words: bool, fixed: Settings) -> Space:
    """An option means the same in every family that has it, so one table serves for all."""
    space: Space = {
        "order": Range(2, 6) if words else Range(3, 12),
        "dim": Range(16, 256 if words else 128, log=True),
        "hidden": Range(32, 384, log=True),
        "layers": Range(1, 3),
        "dropout": Range(0.0, 0.6 if words else 0.3),
        "activation": ("tanh", "relu", "gelu"),
        "width": Range(2, 5),
        "pool": ("last", "last+max", "last+mean"),
        "cache": (0, 30, 100, 300) if words else (),
    }
    own = specs(family.Options)
    unused = {
        "layers": any(isinstance(v, list) and len(v) > 1 for v in fixed.values()),  # one a layer
        "hidden": "heads" in own,  # a transformer's follows from --dim
        "pool": fixed.get("bare"),
        "cache": "features" in fixed or "function" in fixed,
    }
    space = {name: values for name, values in space.items() if name in own and not unused.get(name)}
    ours = {(name, s.help) for cls in MODELS.values() for name, s in specs(cls.Options).items()}
    declared = {name: _declared(s) for name, s in own.items() if (name, s.help) not in ours}
    return {name: values for name, values in (space | declared).items() if values}


def _declared(spec: Spec) -> Range | Sequence[Any]:
    """For an option of a user's own: its choices, its limits, or a range around its default."""
    if spec.choices or spec.kind is bool:
        return spec.choices or (False, True)
    if spec.kind is str or spec.many:
        return ()
    limits, margin = spec.limits, 1 if spec.kind is int else 1e-3
    low = limits.get("minimum", limits.get("above", -math.inf) + margin)
    high = limits.get("maximum", limits.get("below", math.inf) - margin)
    scaled = not math.isfinite(high - low) and (spec.default or 0) > 0
    if scaled:
        low, high = max(low, spec.default / 4, spec.kind is int), min(high, spec.default * 4)
    if not (math.isfinite(high - low) and low < high):
        return ()
    return Range(spec.kind(low), spec.kind(high), log=scaled)
