"""The training curves of a model."""

import warnings
from pathlib import Path
from typing import Any

import minigrad as mg
from lm.errors import UserError
from lm.models.base import LanguageModel
from lm.tables import visible

FORMATS = (".png", ".svg", ".pdf")
# Blue and orange, solid and dashed: they differ for colour-blind readers and in grey, too.
CURVES = {"train_loss": ("training", "#0072B2", "--"), "valid_loss": ("held out", "#D55E00", "-")}


def training_curves(model: LanguageModel) -> Any:
    """A matplotlib Figure of the loss against the step."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    if not model.history:
        raise UserError(f"there are no curves to plot: this {model.name} has no training history")
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for key, (label, colour, dashes) in CURVES.items():
        points = [(at["step"], at[key]) for at in model.history if at.get(key) is not None]
        if points:
            axes.plot(*zip(*points, strict=True), ls=dashes, marker=".", c=colour, label=label)
    title = f"{model.name} on {Path(model.record.get('text', 'its text')).name}"
    axes.set_title(visible(title), parse_math=False)
    axes.set(xlabel="step", ylabel=f"loss (nats a {model.vocabulary.noun})", xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    return figure


def save_figure(figure: Any, path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise UserError(f"cannot write {path}: a plot's name must end in {', '.join(FORMATS)}")
    with mg.replacing(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a letter of the title that the font lacks
        figure.savefig(scratch, dpi=150)
