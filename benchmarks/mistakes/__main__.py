"""How well does `mg.check_backward` explain realistic mistakes?

    python -m benchmarks.mistakes [--part tuning] [--show]

The diagnosis is developed on the mistakes in tuning.py, and measured on those in held_out.py.
"""

import argparse
import inspect
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import minigrad as mg
from benchmarks.mistakes import held_out, layers, tuning

PARTS = {"tuning": tuning.EDITS, "held-out": held_out.EDITS}

# The kinds of cause, and the words by which a report names each.
CAUSES = {
    "sign": "sign is flipped|wrong sign",
    "factor": "off by a factor of [-0-9]|average is not divided",
    "scale": "factor of its own",
    "omitted": "factor of its own",
    "shape": "not their shape|padding is not cut",
    "transposed": "transpose",
    "flipped": "flipped along|kernel is flipped",
    "shifted": "shifted",
    "order": "out of order",
    "axis": "wrong axis",
    "unsummed": "is not summed|sum is left out",
    "overwritten": r"overwrit|= for \+=",
    "recurrence": "pass nothing back",
    "upstream": "upstream gradient is ignored|not multiplied by the upstream",
    "activation": "derivative of the final|activation's derivative",
    "penalty": "penalty",
    "path": "path through|direct path",
    "cross terms": "cross terms|sums the upstream gradient along",
    "position": "wrong positions|goes to several",
    "mask": "mask is left out|mask is inverted|mask skips",
    "skipped": "some terms are missing|stops early",
    "random": "random numbers",
}
SEEDS = 10  # points at which each correct layer is checked, for false alarms


class Mistake(NamedTuple):
    layer: str
    right: str
    wrong: str
    causes: str
    places: str

    def functions(self) -> tuple[Callable, Callable | None]:
        forward, backward = twin(self.layer)
        source, names = inspect.getsource(backward or forward), dict(vars(layers))
        assert source.count(self.right) == 1, self
        exec(source.replace(self.right, self.wrong), names)
        return names[self.layer], names.get(f"{self.layer}_backward")


def twin(layer: str) -> tuple[Callable, Callable | None]:
    """The correct forward and backward passes."""
    return getattr(layers, layer), getattr(layers, f"{layer}_backward", None)


def arguments(layer: str, seed: int) -> list:
    rng = np.random.default_rng(seed)
    np.random.seed(seed)  # for dropout
    return [rng.normal(size=x) if isinstance(x, tuple) else x for x in layers.ARGUMENTS[layer]]


def check(layer: str, functions: tuple, seed: int = 0) -> mg.Report:
    return mg.check_backward(*functions, *arguments(layer, seed), raise_on_failure=False)


def names_place(report: mg.Report, place: str) -> bool:
    """Whether the printed report points to this place. See tuning.py for the notation."""
    name, _, axis = place.partition(":")
    if axis:
        entry = r"(\[[^]]*\]|[^],[]+), "
        pattern = rf"\b{name}\[({entry}){{{axis}}}[\[0-9]"
        pattern += rf"|time step \(axis {axis}\)" if name in ("x", "output") else ""
    elif place.startswith("via "):
        pattern = rf"(through|when|or|uses|symmetric) {place[4:]}\b"
    else:
        pattern = {"border": "border", "sign": "is (nega|posi)tive", "outputs": r"outputs\["}[place]
    said = [text for x in report.inputs for text in [x.cause or "", *x.clues]]
    return any(re.search(pattern, text) for text in said if text in str(report))


def score(mistake: Mistake, report: mg.Report) -> dict[str, bool]:
    labels = set(mistake.causes.split(", "))
    causes = [x.cause for x in report.inputs if x.cause and x.cause != "the gradient is all zeros"]
    fitting = [any(re.search(CAUSES.get(kind, "^$"), cause) for kind in labels) for cause in causes]
    placed = any(names_place(report, place) for place in mistake.places.split(", ") if place)
    return {
        "Caught": report.failure is not None,
        "Just the wrong arguments are named": [x.wrong for x in report.inputs] == spoilt(mistake),
        "The labelled cause is named": any(fitting),
        "That, or the labelled place within an argument": any(fitting) or placed,
        "A cause is named that is not the labelled one": not all(fitting),
    }


def spoilt(mistake: Mistake) -> list[bool]:
    """For each argument, whether its gradient differs from the correct twin's."""

    def gradients(forward: Callable, backward: Any) -> list:
        args, rng = arguments(mistake.layer, 0), np.random.default_rng(1)
        result = forward(*args)
        if backward is None:
            return list(result[1].values() if isinstance(result[1], dict) else result[1:])
        *outputs, cache = result if isinstance(result, tuple) else (result, None)
        upstreams = [rng.normal(size=out.shape) for out in outputs]
        found = backward(*upstreams, *(args if cache is None else [cache]))
        return list(found) if isinstance(found, tuple) else [found]

    pairs = zip(gradients(*mistake.functions()), gradients(*twin(mistake.layer)), strict=True)
    return [a.shape != b.shape or not np.allclose(a, b) for a, b in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--part", choices=list(PARTS), default="held-out")
    parser.add_argument("--show", action="store_true", help="print what each report says")
    options, counts = parser.parse_args(), Counter[str]()
    part = PARTS[options.part]
    mistakes = [Mistake(layer, *edit) for layer, each in part.items() for edit in each]
    for mistake in mistakes:
        report = check(mistake.layer, mistake.functions())
        counts.update(result := score(mistake, report))
        if options.show:
            print(*mistake, "".join("ny"[yes] for yes in result.values()), sep=" | ")
            for x in (x for x in report.inputs if x.wrong):
                print(f"    {x.name}: {x.cause}", *x.clues, sep="\n        ")
    print(f"| Of {len(mistakes)} {options.part} mistakes | |\n|---|--:|")
    for row, count in counts.items():
        print(f"| {row} | {int(count)} |")
    trials = [
        check(layer, twin(layer), seed) for layer in layers.ARGUMENTS for seed in range(SEEDS)
    ]
    alarms = sum(not report for report in trials)
    print(f"| False alarms, in {len(trials)} checks of the correct layers | {alarms} |")


if __name__ == "__main__":
    main()
