"""Every example in the manual runs: each page top to bottom, in an empty folder."""

import re
import shlex
from pathlib import Path

import pytest

import lm.cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^````?(\w+)\n(.*?)^````?", re.MULTILINE | re.DOTALL)


def commands(block, prompt=""):
    lines = block.replace("\\\n", " ").splitlines()
    found = [line.removeprefix(prompt) for line in lines if line.startswith(f"{prompt}lm ")]
    return [shlex.split(line, comments=True)[1:] for line in found]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for i, (language, block) in enumerate(BLOCK.findall(page.read_text(encoding="utf-8"))):
        if language == "python":
            # A block that opens with "# name.py" is that file, for the commands after it.
            named = re.match(r"# (\w+\.py)\n", block)
            file = tmp_path / (named[1] if named else f"example_{i}.py")
            file.write_text(block, encoding="utf-8")
            exec(compile(block, str(file), "exec"), names)
        elif language == "sh":
            for words in commands(block):
                assert lm.cli.main(words) == 0, words
        elif language == "console":  # too long to run, but its flags must exist
            for words in commands(block, "$ "):
                lm.cli.build_parser(words[0], words[1:]).parse()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
