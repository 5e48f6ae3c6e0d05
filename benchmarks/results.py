"""Train the zoo on the standard corpora, and set its scores beside the published ones.

    python -m benchmarks.results [--only NAME ...] [--folder DIR] [--write]

It takes about an hour on two cores. Each finished run is kept in the folder and not repeated.
"""

import argparse
import json
import shlex
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import measuring


class Row(NamedTuple):
    name: str  # of its file; it begins with the corpus
    command: str
    published: str


BENGIO = (
    "--order 5 --dim 30 --hidden 100 --no-direct --epochs 14 --lr 0.004 --weight-decay 0.3 "
    "--dropout 0.1 --input-dropout 0.05 --init-scale 0.1"
)
LSTM = "--hidden 256 --steps 20000 --lr 0.005 --dropout 0.2 --input-dropout 0"
LARGE = (
    "--dim 256 --hidden 512 --epochs 16 --lr 0.005 --weight-decay 0.04 --dropout 0.45 "
    "--input-dropout 0.35 --weight-dropout 0.1"
)
NAMES = (
    "--hidden 256 --weight-dropout 0.5 --dropout 0.2 --epochs 40 --weight-decay 0.3 --lr 0.006 "
    "--patience 25"
)
ROWS = [
    Row("ptb-kn3", "train ngram ptb --order 3", "148.3 [1]"),
    Row("ptb-kn5", "train ngram ptb --order 5", "141.2 [1]"),
    Row("ptb-loglinear", "train loglinear ptb --epochs 2", "142.1 [1]"),
    Row("ptb-logbilinear", "train logbilinear ptb --epochs 5", "144.5 [1]"),
    Row("ptb-feedforward", "train feedforward ptb --epochs 6 --weight-decay 0.2", "140.2 [1]"),
    Row("ptb-cnn", "train cnn ptb --epochs 4", "none"),
    Row("ptb-rnn", "train rnn ptb --epochs 6 --dropout 0.12", "124.7 [1]"),
    Row("ptb-gru", "train gru ptb --epochs 5", "82.7 [2]"),
    Row("ptb-lstm", f"train lstm ptb {LARGE}", "78.4 [2]"),
    Row("ptb-mix", "mix ptb-gru.safetensors ptb-kn5.safetensors --valid ptb", "none"),
    Row("brown-kn5", "train ngram brown --order 5", "321 [3]"),
    Row("brown-kn3", "train ngram brown --order 3", "none"),
    Row("brown-bengio", f"train bengio brown {BENGIO}", "276 [3]"),
    Row("brown-mix", "mix brown-bengio.safetensors brown-kn3.safetensors --valid brown", "252 [3]"),
    Row("shakespeare-quick", "train gru shakespeare --minutes 0.5", "1.4697 [4]"),
    Row("shakespeare-gru", "train gru shakespeare --minutes 1.4", "1.4697 [4]"),
    Row("shakespeare-lstm", f"train lstm shakespeare {LSTM}", "1.4697 [4]"),
    Row("names-lstm", f"train lstm names {NAMES}", "about 1.92 [5]"),
]

# Character models on other kinds of text: the files, and a prefix to sample from.
MARKUP = Path("/usr/share/doc/python3/html/howto")  # Debian's python3-doc
KINDS = {
    "markup": (sorted(MARKUP.glob("*.html")), "<p>The "),
    "code": (sorted(Path(sysconfig.get_path("stdlib")).glob("[a-f]*.py")), "    def "),
}


def lm(folder, *words):
    command = [sys.executable, "-m", "lm", *words]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout.decode()


def run(row, folder):
    """The row's score and the seconds that its command took."""
    kept, file = folder / f"{row.name}.json", f"{row.name}.safetensors"
    if not kept.exists() or json.loads(kept.read_text())["command"] != row.command:
        started = time.perf_counter()
        report = lm(folder, *shlex.split(row.command), "-o", file, "--force", "--json")
        seconds, corpus = time.perf_counter() - started, row.name.partition("-")[0]
        if corpus in ("ptb", "brown"):
            tested = lm(folder, "eval", file, corpus, "--split", "test", "--json")
            score = json.loads(tested)["perplexity"]
        else:
            score = json.loads(report)["valid"]["loss"]
        kept.write_text(json.dumps({"command": row.command, "score": score, "seconds": seconds}))
    found = json.loads(kept.read_text())
    return found["score"], found["seconds"]


def cells(row, score, seconds):
    shown = f"{score:.1f}" if score > 10 else f"{score:.3f}"
    time_taken = f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return [f"`lm {row.command}`", f"**{shown}**", row.published, time_taken]


def samples(folder):
    sections = []
    for kind, (files, prefix) in {"prose": (None, "ROMEO:"), **KINDS}.items():
        name, about = "shakespeare-gru", "`shakespeare`"
        if files is not None:
            if not files:
                raise SystemExit(f"there are no files of {kind}: install Debian's python3-doc")
            text = b"".join(file.read_bytes() for file in files)
            (folder / f"{kind}.txt").write_bytes(text)
            name = kind
            loss, _ = run(Row(kind, f"train gru {kind}.txt --tokens char --minutes 1", ""), folder)
            about = f"{len(text) / 1e6:.1f} MB, validation loss {loss:.2f}"
        options = ["--prefix", prefix, "--length", "300", "--temperature", "0.7", "--seed", "1"]
        sample = lm(folder, "sample", f"{name}.safetensors", *options).rstrip()
        sections.append(f"{kind.capitalize()} ({about}):\n\n````text\n{sample}\n````")
    return "\n\n".join(sections)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", choices=[row.name for row in ROWS])
    parser.add_argument("--folder", type=Path, default=Path("runs"))
    parser.add_argument("--write", action="store_true", help="put the results in docs/")
    args = parser.parse_args()
    if args.only and args.write:
        parser.error("--write needs every row")
    args.folder.mkdir(exist_ok=True)
    lines = []
    for row in [row for row in ROWS if not args.only or row.name in args.only]:
        lines.append(cells(row, *run(row, args.folder)))
        print(*lines[-1], sep="  ", flush=True)
    if not args.only:
        print(sampled := samples(args.folder))
    if args.write:
        header = ["Command", "Ours", "Published", "Time"]
        measuring.publish("results.md", "results", measuring.markdown(header, lines))
        measuring.publish("results.md", "samples", sampled)


if __name__ == "__main__":
    main()
