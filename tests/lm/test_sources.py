"""Texts as people have them: several files, folders, archives, and files of records."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lm
from lm.cli import main
from lm.text import Reading, as_source, unpacking
from lm.text.sources import open_source
from tests.lm.counted import quick

TEXTS = ['She said, "café"; I\tnodded', "two\nlines", '"Quoted"']
PLAIN = "".join(text + "\n" for text in TEXTS)
JSONL = "".join(json.dumps({"id": i, "text": text}) + "\n" for i, text in enumerate(TEXTS))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def read(source, **options):
    return "".join(open_source(as_source(source), Reading(**options), None)[1])


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    return data.getvalue()


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
ROWS = [["id", "text"], *enumerate(TEXTS)]


@pytest.mark.parametrize("pack", [*PACKERS.values(), lambda data: zipped({"a": data})])
def test_a_compressed_file_is_told_by_its_contents_and_damage_is_reported(pack):
    packed = pack(PLAIN.encode())
    assert read(save("download", packed)) == PLAIN
    with pytest.raises(lm.UserError, match="cannot read cut"):
        read(save("cut", packed[:-12]))


@quick
@given(st.integers(0, 10**6), st.integers(0, 255))
def test_a_changed_byte_in_an_archive_gives_a_text_or_a_message(place, byte):
    data = bytearray(zipped({"é/a.txt": PLAIN}))
    data[place % len(data)] = byte
    try:
        assert read(save("a.zip", bytes(data))) in (PLAIN, "")
    except lm.UserError as error:
        assert "a.zip" in str(error)


def test_a_folder_reads_as_its_archive_does_in_order_and_without_litter():
    members = {
        "Chapter10.txt": b"ten",
        "chapter2.txt": "two\r\n".encode("utf-16"),
        "empty.txt": b"",
        "part/1.txt.gz": gzip.compress(b"inner"),
        **dict.fromkeys([".DS_Store", "Thumbs.db", "~$a.docx", "gru.safetensors"], b"\0"),
        **dict.fromkeys([".git/HEAD", "__MACOSX/part/._1", "chapter2.txt~"], b"litter"),
    }
    for name, content in members.items():
        save(f"book/{name}", content)
    assert read("book") == read(save("book.zip", zipped(members))) == "two\nten\ninner\n"
    assert read([Path("book/part"), Path("book/Chapter10.txt")]) == "inner\nten\n"


@pytest.mark.skipif(os.name == "nt", reason="it takes links and named pipes")
def test_a_loop_of_links_ends_and_a_pipe_is_unpacked():
    save("book/a.txt", "once")
    os.symlink("..", "book/up")
    assert read("book") == "once\n"
    os.mkfifo("pipe")
    packed = gzip.compress(JSONL.encode())
    threading.Thread(target=Path("pipe").write_bytes, args=[packed], daemon=True).start()
    assert read("pipe", field="text") == PLAIN


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", JSONL),
        ("a.txt", "\ufeff" + JSONL.replace("\n", "\r\n\r\n") + '{"id": 9, "text": null}'),
        ("a.jsonl.xz", lzma.compress(JSONL.encode())),
        ("a.json", json.dumps([{"text": text} for text in TEXTS], indent=2)),
        ("a.CSV", "\ufeff" + table(ROWS)),
        ("a.csv", "sep=;\n" + table([*ROWS, ["", ""], [], [7]], delimiter=";")),
        ("a.csv", "Reviews, 2024\n\n" + table([["", " Text ", ""], *([*r, ""] for r in ROWS[1:])])),
        ("a.csv", table([[row[1]] for row in ROWS], delimiter=";")),
        ("a.tsv", table(ROWS, dialect="excel-tab")),
        ("excel.txt", table(ROWS, dialect="excel-tab").encode("utf-16")),
        ("a.zip", zipped({"data/a.csv": table(ROWS, quoting=csv.QUOTE_ALL)})),
        ("a.jsonl", json.dumps([{"text": text} for text in TEXTS], indent=0)),
        ("a.json", json.dumps([{"text": text} for text in TEXTS])),
        ("joined.csv", table(ROWS[:2]) + table([ROWS[0], *ROWS[2:]])),
    ],
    ids=range(14),
)
def test_a_field_reads_as_the_plain_text_would(name, content):
    assert read(save(name, content), field="text") == PLAIN


@quick
@given(
    st.lists(st.text('ab ,;"\n', min_size=1).map("x{}".format), min_size=1), st.sampled_from(",;\t")
)
def test_whatever_the_csv_module_writes_is_read(texts, separator):
    content = table([["text", "id"], *([text, 1] for text in texts)], delimiter=separator)
    expected = "".join(text.removesuffix("\n") + "\n" for text in texts)
    assert read(save("a.csv", content), field="text") == expected


@pytest.mark.parametrize("texts", [['"Hi," he said', "ok"], ['"It opens', 'and closes"']])
def test_a_tsv_file_that_quotes_nothing_keeps_its_quotation_marks(texts):
    content = "".join(f"{i}\t{text}\n" for i, text in enumerate(texts))
    assert read(save("a.tsv", content), field="2").splitlines() == texts


def test_nested_and_huge_fields_and_half_characters():
    record = {"chat": [{"said": "a\r\nb"}, {"said": "e\u0301 \ud83d"}]}
    assert read(save("a.jsonl", json.dumps(record)), field="chat.said") == "a\nb\né \ufffd\n"
    book = "word, " * 100_000
    assert read(save("a.csv", table([["id", "text"], [1, book]])), field="text") == book + "\n"
    assert read(save("b.jsonl", json.dumps({"text": book})), field="text") == book + "\n"


@pytest.mark.parametrize(
    ("name", "content", "field", "message"),
    [
        ("a.jsonl", JSONL, None, "fields are 'text'.*--field NAME; --raw"),
        ("a.txt", JSONL, None, "fields are 'text'"),
        ("a.csv", table(ROWS, delimiter=";"), None, "fields are 'id', 'text'.*lm table.*--raw"),
        ("a.tsv", table(ROWS, delimiter="\t"), "txet", "no field 'txet'.*Did you mean text"),
        ("a.jsonl", JSONL + '{"text": "cut', "text", "line 4: this is not JSON"),
        ("a.jsonl", '{"text": ["a", "b"]}', "text", "line 1: .* is no string"),
        ("a.csv", "id,text\n1,a\n2,b, c\n", "text", "line 3: the row has 3 cells"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "text", "line 2: a cell opens with a quotation mark"),
        ("a.csv", "text,text\na,b\n", "text", "2 columns named"),
        ("a.txt", b"%PDF-1.7\nplain ASCII", None, "is a PDF file"),
        ("a.docx", zipped({"word/document.xml": "<w/>"}), None, "is a Word document"),
        ("a.doc", b"\xd0\xcf\x11\xe0\xa1\xb1", None, "is a Word or Excel file"),
        ("a.rtf", r"{\rtf1 hello}", None, "is an RTF document"),
        ("a.tgz", tarred(), None, "is a tar archive"),
        ("a.zip", zipped({"b.pdf": "%PDF-1.4"}), None, r"b\.pdf is a PDF file"),
        ("a.zip", zipped({"b.zip": zipped({"c": "d"})}), None, "packed inside another"),
    ],
    ids=range(16),
)
def test_a_refusal_names_the_cause(name, content, field, message):
    with pytest.raises(lm.UserError, match=message):
        read(save(name, content), field=field)


@pytest.mark.parametrize("pack", [*PACKERS.values(), lambda data: zipped({"a": data})])
def test_a_bomb_is_refused_before_it_has_unpacked(pack, monkeypatch):
    monkeypatch.setattr(unpacking, "FREE_BYTES", 1000)
    blocks = open_source(save("bomb", pack(b"a\n" * 200_000)), Reading(), None)[1]
    with pytest.raises(lm.UserError, match="over 100 times its size"):
        next(blocks)


def test_files_that_are_too_large_together_are_refused_unread(monkeypatch):
    monkeypatch.setattr(unpacking, "MAX_BYTES", 10)
    save("big/a", "12345678"), save("big/b", "12345678")
    with pytest.raises(lm.UserError, match="big is too large"):
        open_source("big", Reading(), None)


def test_names_of_files_are_not_taken_for_lines():
    with pytest.raises(lm.UserError, match=r"Path\('a.txt'\)"):
        lm.train("ngram", [save("a.txt", "a b"), save("b.txt", "c")])


def test_every_command_takes_them(capsys, monkeypatch):
    def run(command):
        status = main([*command.split(), "--json"])
        out, err = capsys.readouterr()
        return json.loads(out) if status == 0 else err

    save("a.jsonl", JSONL), save("more/b.csv", "id,text\n1,one two\n"), save("c.txt", "two one")
    save("dev.tsv.gz", gzip.compress(b"id\ttext\n1\tlines two\n"))
    assert run("vocab a.jsonl more c.txt --field text -o vocab.txt")["vocabulary"] == 11
    texts = "a.jsonl more --field text --vocab vocab.txt"
    trained = run(f"train ngram --valid dev.tsv.gz --valid c.txt {texts} -o a.safetensors")
    assert (trained["tokens"], trained["valid"]["tokens"]) == (15, 6)
    assert run("train ngram c.txt --vocab a.safetensors -o c.safetensors")["tokens"] == 3
    assert run("eval a.safetensors dev.tsv.gz c.txt --field text")["bytes"] == 18
    assert run("eval a.safetensors more --raw")["bytes"] == 18
    assert "--field" in run("eval a.safetensors more")
    from_file = run("score a.safetensors --on a.jsonl --field text")
    monkeypatch.setattr("sys.stdin", io.StringIO(JSONL))
    assert run("score a.safetensors - --field text") == from_file
    Path("a.gz").write_bytes(gzip.compress(JSONL.encode()))
    with open("a.gz") as packed:
        monkeypatch.setattr("sys.stdin", packed)
        assert run("score a.safetensors - --field text") == from_file
    assert "--field" in run("plot surprisal a.safetensors a.jsonl --no-figure")
    plotted = run("plot surprisal a.safetensors a.jsonl --field text --no-figure")
    assert plotted["values"]["a"]["text"].split() == PLAIN.split()
    assert [score["text"] for score in from_file] == PLAIN.splitlines()
    both = "a.safetensors c.safetensors"
    assert run(f"compare {both} --on more dev.tsv.gz --field text")["ranked_by"] == "perplexity"
    assert run(f"mix {both} --valid dev.tsv.gz --field text")["valid"]["tokens"] == 3
    assert main(["audit", "a.safetensors", "a.jsonl", "more", "--field", "text"]) == 0
    capsys.readouterr()
    for command in ("train ngram more --field text", "vocab more --field text"):
        assert "is an input" in run(f"{command} -o more/b.csv --force")
    assert "is an input" in run("train ngram c.txt --vocab vocab.txt -o vocab.txt --force")
    pytest.importorskip("optuna")
    best = run(f"tune ngram {texts} --valid dev.tsv.gz --trials 1")
    assert run(best["command"].removeprefix("lm"))["valid"]["loss"] == best["loss"]
