"""The losses of one or more runs of training."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from lm.comparison.alignment import vocabularies_differ
from lm.display import PALETTE
from lm.errors import UserError
from lm.models.base import LanguageModel
from lm.options import BaseOptions, option
from lm.plots.figure import Plot, legend, line_style, plain

# Dashed and solid, so that they differ for colour-blind readers and in grey, too.
CURVES = {"train_loss": ("training", "--"), "valid_loss": ("held out", "-")}
SMOOTHING = 5  # entries on each side

log = logging.getLogger("lm")


@dataclass(frozen=True)
class Options(BaseOptions):
    against: str = option("step", "the horizontal axis", choices=("step", "tokens", "seconds"))


def draw(models: Mapping[str, LanguageModel], text: None, options: Options) -> Plot:
    kind = _kind_of_token(models)
    texts = dict.fromkeys(Path(m.record.get("text", "its text")).name for m in models.values())
    who = next(iter(models.values())).name if len(models) == 1 else f"{len(models)} runs"
    figure = Plot(f"{who} on {', '.join(texts)}".replace(" (train)", ""))
    axes = figure.subplots()
    figure.values = {name: _curves(model, options.against) for name, model in models.items()}
    if len(models) == 1:
        _one_run(axes, *figure.values.values())
    else:
        names = [name + " (cloze)" * (not model.causal) for name, model in models.items()]
        _several_runs(axes, dict(zip(names, figure.values.values(), strict=True)))
    axes.set(xlabel=options.against, ylabel=f"loss (nats a {kind})", xlim=(0, None))
    if options.against != "seconds":
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter("{x:,.0f}")
    plain(axes)
    return figure


def _kind_of_token(models: Mapping[str, LanguageModel]) -> str:
    """What the losses are for, if they can share an axis."""
    for name, model in models.items():
        if not model.history:
            raise UserError(f"there are no curves to plot: {name} has no training history")
    kind, *others = dict.fromkeys(model.vocabulary.noun for model in models.values())
    if others:
        raise UserError(f"losses per {kind} and per {others[0]} don't compare: plot them apart")
    if difference := vocabularies_differ(models):
        log.warning("%s, so their losses don't quite compare", difference)
    return kind


def _curves(model: LanguageModel, against: str) -> dict[str, list[tuple[float, float]]]:
    """The points of each curve that has any."""
    points = {
        key: [(entry[against], entry[key]) for entry in model.history if entry.get(key) is not None]
        for key in CURVES
    }
    return {key: curve for key, curve in points.items() if curve}


def _one_run(axes: Any, curves: Mapping[str, list]) -> None:
    for (key, points), colour in zip(curves.items(), PALETTE, strict=False):
        name, dashes = CURVES[key]
        axes.plot(*zip(*points, strict=True), ls=dashes, marker=".", c=colour, label=name)
    axes.legend(frameon=False)


def _several_runs(axes: Any, runs: Mapping[str, Mapping[str, list]]) -> None:
    """A colour for each run. Its held-out loss stands out."""
    handles = []
    for number, curves in enumerate(runs.values()):
        look = line_style(number)
        for key, points in curves.items():
            x, loss = np.array(points).T
            if key == "valid_loss":
                (line,) = axes.plot(x, loss, lw=1.8, ms=4, **look)
            else:
                alpha = 0.6 if "valid_loss" in curves else 1
                (line,) = axes.plot(x, _smoothed(loss), "--", lw=1, alpha=alpha, c=look["c"])
        handles.append(line)
    handles += [Line2D([], [], c="grey", ls=dashes) for dashes in ("-", "--")]
    legend(axes, handles, [*runs, "held out", "training, smoothed"], ncols=1 + len(runs) // 10)
    _zoom_in(axes, [points for curves in runs.values() for points in curves.values()])


def _smoothed(losses: np.ndarray) -> np.ndarray:
    """Each entry of the history is only a few batches. The window stays centred at the ends."""
    reaches = [min(SMOOTHING, i, len(losses) - 1 - i) for i in range(len(losses))]
    return np.array([losses[i - k : i + k + 1].mean() for i, k in enumerate(reaches)])


def _zoom_in(axes: Any, curves: list[list]) -> None:
    """The first few steps' losses would squash the differences that matter."""
    later = [loss for points in curves for x, loss in points if x >= 0.05 * points[-1][0]]
    lowest = min(loss for points in curves for _, loss in points)
    if margin := 0.06 * (max(later) - lowest):
        axes.set_ylim(lowest - margin, max(later) + margin)
