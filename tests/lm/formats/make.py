"""Make the small files of the current format version. Run it once, when VERSION goes up."""

import json
from pathlib import Path

import lm
from lm.models.base.model_file import VERSION
from lm.options import specs

LINES = ["I love food", "you love music", "we eat food"] * 3
SMALL = {"dim": 4, "hidden": 4, "heads": 2, "order": 3}


def small(name):
    shape = {key: value for key, value in SMALL.items() if key in specs(lm.MODELS[name].Options)}
    return lm.train(name, LINES, **shape, **({} if name == "ngram" else {"steps": 20, "lr": 0.03}))


if __name__ == "__main__":
    folder = Path(__file__).parent
    subwords = lm.train("ngram", LINES, tokens="bpe", blank_lines=True, order=2)
    scores = {f"version-{VERSION}-bpe.safetensors": subwords.score("we love zebra food").log_prob}
    subwords.save(folder / next(iter(scores)))
    causal = [small(name) for name, family in lm.MODELS.items() if family.causal]
    mixture = lm.mix(causal, weights=[1] * len(causal))
    for model in [mixture, small("birnn"), small("loglinear")]:
        path = model.save(folder / f"version-{VERSION}-{model.name}.safetensors")
        scores[path.name] = model.score("we love zebra food").log_prob
    (folder / f"version-{VERSION}.json").write_text(json.dumps(scores, indent=2) + "\n", "utf-8")
