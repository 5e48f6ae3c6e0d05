"""Regenerate the pictures of plots.md, by running its commands: `python docs/plots.py FOLDER`.

The models are kept in the folder, and one that is there already is not trained again.
"""

import contextlib
import re
import shlex
import shutil
import sys
from pathlib import Path

from PIL import Image

import lm.cli

DOCS = Path(__file__).resolve().parent


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    shutil.copy(DOCS / "plots" / "romeo.txt", folder)
    lines = re.findall(r"^\$ lm (.*)", (DOCS / "plots.md").read_text("utf-8"), re.MULTILINE)
    with contextlib.chdir(folder):
        for words in map(shlex.split, lines):
            output = Path(words[-1])
            if words[0] == "train" and output.exists():
                continue
            if status := lm.cli.main([*words, "--force"]):
                sys.exit(status)
            if words[0] == "plot":  # with a palette, a picture takes far fewer bytes
                picture = Image.open(output).convert("RGB")
                picture = picture.quantize(256, Image.Quantize.MAXCOVERAGE)
                picture.save(DOCS / "plots" / output, optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
