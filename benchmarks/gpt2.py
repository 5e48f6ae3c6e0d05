"""Time an imported GPT-2 beside the transformers library, at scoring and at sampling.

    python -m benchmarks.gpt2 [--model NAME] [--write]

It reads the corpus `shakespeare`. Both sides start from strings, and their scores must agree.
"""

import argparse
import time

import numpy as np

from benchmarks import measuring
from benchmarks.measuring import figure, in_own_process

NEW_TOKENS = 100
LINES_AT_ONCE = 32


def texts():
    from lm.text.sources import read_corpus

    text = read_corpus("shakespeare")["train"]
    lines = [line for line in text.splitlines() if line][:300]
    return text[:14_000] + "\n", lines, text[:2_500]


def ours(name):
    import lm
    from lm.text import Text

    model = lm.import_model(name)

    def score(text, unit):
        return model.log_probs(Text.from_string(text, model.vocabulary, unit))

    return (
        lambda text: score(text, "stream"),
        lambda lines: score(lines, "line"),
        lambda prefix: model.generate(prefix, length=NEW_TOKENS, seed=0),
    )


def theirs(name):
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    end, context = model.config.bos_token_id, model.config.n_positions
    torch.set_grad_enabled(False)

    def last_log_probs(ids, count):
        logits = model(ids[:, :-1], use_cache=False, logits_to_keep=count).logits
        return logits.log_softmax(-1).gather(2, ids[:, -count:, None])[..., 0]

    def score_stream(text):
        """In the same windows as ours: each after the first has half a context before it."""
        ids = torch.tensor([[end, *tokenizer(text).input_ids]])
        scores = [last_log_probs(ids[:, : context + 1], min(context, ids.shape[1] - 1))]
        for start in range(context // 2, ids.shape[1] - context // 2 - 1, context // 2):
            window = ids[:, start : start + context + 1]
            scores.append(last_log_probs(window, window.shape[1] - 1 - context // 2))
        return torch.cat(scores, 1)[0].numpy()

    def score_lines(lines):
        """In batches of like length. Padding comes last, so it needs no mask."""
        rows = [torch.tensor([end, *ids, end]) for ids in tokenizer(lines).input_ids]
        order, scores = sorted(range(len(rows)), key=lambda i: len(rows[i])), {}
        for first in range(0, len(order), LINES_AT_ONCE):
            group = order[first : first + LINES_AT_ONCE]
            ids = torch.nn.utils.rnn.pad_sequence([rows[i] for i in group], batch_first=True)
            for i, row in zip(group, last_log_probs(ids, ids.shape[1] - 1), strict=True):
                scores[i] = row[: len(rows[i]) - 1]
        return torch.cat([scores[i] for i in range(len(rows))]).numpy()

    def sample(prefix):
        ids = torch.tensor([[end, *tokenizer(prefix).input_ids]])
        length = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        return tokenizer.decode(model.generate(ids, do_sample=True, top_k=0, **length)[0])

    return score_stream, score_lines, sample


def run(library, name):
    """Each job's result, and the seconds of a first call, which compiles, and of a second."""
    score_stream, score_lines, sample = library(name)
    text, lines, prefix = texts()
    jobs = {
        "Score a text of 4,100 tokens": (score_stream, text),
        "Score 300 lines, each afresh": (score_lines, lines),
        f"Sample {NEW_TOKENS} tokens": (sample, "ROMEO:"),
        f"Sample {NEW_TOKENS} tokens after 750": (sample, prefix),
    }
    found = {}
    for job, (function, argument) in jobs.items():
        seconds = []
        for _ in range(2):
            started = time.perf_counter()
            result = function(argument)
            seconds.append(time.perf_counter() - started)
        found[job] = seconds, result
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--write", action="store_true", help="put the table in docs/pretrained.md")
    args = parser.parse_args()
    mine, peer = (in_own_process(run, library, args.model) for library in (ours, theirs))
    rows = []
    for job, (seconds, result) in mine.items():
        best, expected = min(peer[job][0]), peer[job][1]
        error = "" if isinstance(result, str) else f"{np.abs(result - expected).max():.0e}"
        rows.append([job, *map(figure, [*seconds, best, best / seconds[0]]), error])
    header = [args.model, "lm, s", "lm again, s", "transformers, s", "Speed-up", "Largest error"]
    print(table := f"{measuring.markdown(header, rows)}\n\n{measuring.machine()}.")
    if args.write:
        measuring.publish("pretrained.md", "gpt2", table)


if __name__ == "__main__":
    main()
