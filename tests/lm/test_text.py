"""Reading files, splitting them into tokens, and choosing the vocabulary and the unit."""

import gzip
import re
import textwrap
import tracemalloc
import unicodedata
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm.errors import UserError
from lm.text import (
    BOUNDARY,
    UNKNOWN,
    Text,
    TextOptions,
    Tokeniser,
    Vocabulary,
    load_dataset,
    load_text,
    read_lines,
    reading,
)
from tests.lm.counted import quick, zipf_lines

CLEAN = "le café est là\nun thé , un café\nmerci\n"


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")

    def write(content, name="my.txt"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return write


def load(source, **options):
    return load_dataset(source, TextOptions(**options))


def spelt(dataset):
    return [dataset.vocabulary.tokens[i] for i in dataset.train.ids]


def contents(source, **options):
    dataset = load(source, **options)
    return dataset.vocabulary, dataset.train.unit, dataset.train.ids.tolist()


@pytest.mark.parametrize("tokens", ["word", "char", "byte", "bpe"])
@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.rstrip(),
    ],
    ids=["bom", "utf-16", "utf-16-be", "crlf", "cr", "decomposed", "no final newline"],
)
def test_a_file_reads_the_same_however_it_was_saved(save, saved, tokens):
    assert contents(save(saved), tokens=tokens) == contents(save(CLEAN), tokens=tokens)


@pytest.mark.parametrize("unit", ["line", "stream"])
@pytest.mark.parametrize(
    ("old", "new"), [(" ", "\t"), (" ", "  "), (" ", "\xa0"), ("\n", " \n\n \t\n ")]
)
def test_white_space_between_words_makes_no_difference(save, old, new, unit):
    assert contents(save(CLEAN.replace(old, new)), unit=unit) == contents(save(CLEAN), unit=unit)


def test_characters_keep_white_space_but_blank_lines_are_no_sentences(save):
    path = save("\n a\tb\n \n\nc\n")
    stream = load(path, tokens="char")
    assert stream.vocabulary.decode(stream.train.ids) == "\n a\tb\n \n\nc\n"
    lines = load(path, tokens="char", unit="line")
    assert lines.vocabulary.decode(lines.train.ids) == " a\tb\nc\n"


def test_latin_1_is_refused_with_the_place_and_the_cure(save):
    path = save("tea\ncafé\n".encode("latin-1"))
    with pytest.raises(UserError, match=r"my\.txt.*line 2.*0xE9.*position 7.*--encoding"):
        load(path)
    assert spelt(load(path, encoding="latin-1")) == ["tea", "</s>", "café", "</s>"]


def test_the_place_of_a_bad_byte_is_right_beyond_the_first_block(save):
    with pytest.raises(UserError, match=r"line 100001 .*position 500000 "):
        load(save(b"word\n" * 100_000 + b"\xff\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b" \r\n\n", "is empty"),
        (b"\xef\xbb\xbf", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "is a binary file"),
        ("text".encode("utf-16-le"), "is a binary file.*utf-16-le"),
    ],
)
@pytest.mark.parametrize("tokens", ["word", "char"])
def test_empty_and_binary_files_are_refused_by_name(save, content, message, tokens):
    with pytest.raises(UserError, match=rf"my\.txt {message}"):
        load(save(content), tokens=tokens)


def test_other_mistakes_name_their_cause(save, tmp_path):
    for source, options, message in [
        ("shakspeare", {}, "neither a file nor a named corpus.*shakespeare"),
        (tmp_path, {}, "is empty"),
        (save(CLEAN), {"encoding": "zip"}, "not an encoding"),
        (save(CLEAN), {"min_count": 9}, "no token occurs 9 times"),
        (save(CLEAN), {"tokens": "char", "split_punctuation": True}, "is for --tokens word"),
        (save(gzip.compress(CLEAN.encode())[:-9], "cut.gz"), {}, "cannot read .*cut.gz"),
    ]:
        with pytest.raises(UserError, match=message):
            load(source, **options)
    with pytest.raises(UserError, match="--split is for a named corpus"):
        load_text(save(CLEAN), Vocabulary([]), "line", split="test")


def test_a_gzipped_file_is_read(save):
    assert contents(save(gzip.compress(CLEAN.encode()), "my.txt.gz")) == contents(save(CLEAN))


@pytest.mark.parametrize("unit", ["line", "stream"])
def test_written_markers_are_the_markers_counted_once(unit):
    marked = ["<s> a <unk> </s>", "<s> b </s> <s> c </s>"]
    assert contents(marked, unit=unit) == contents(["a <unk>", "b", "c"], unit=unit)
    assert load(marked).vocabulary.tokens == ["</s>", "<unk>", "a", "b", "c"]


def test_lower_case_and_punctuation():
    tokeniser = Tokeniser(lower=True, split_punctuation=True)
    assert tokeniser.split('<s> "Don\'t pay $3.50," said well-kept <unk>. हिन्दी।') == [
        *("<s>", '"', "don't", "pay", "$", "3.50", ",", '"', "said", "well-kept", "<unk>", "."),
        *("हिन्दी", "।"),
    ]


def test_by_default_words_seen_once_are_unknown():
    lines = zipf_lines(300, types=2000)
    words = " ".join(lines).split()
    seen_once = sum(words.count(word) == 1 for word in words)
    assert np.count_nonzero(load(lines).train.ids == UNKNOWN) == seen_once > 100
    assert UNKNOWN not in load(lines, min_count=1).train.ids


def test_a_toy_text_and_one_that_has_its_own_unknowns_keep_every_word():
    assert "food" in load(["I love food"]).vocabulary
    assert "rare" in load(["a <unk> b"] * 300 + ["rare"]).vocabulary


def test_max_vocab_keeps_the_commonest_and_counts_the_markers():
    assert load(["c c c b a b a d"], max_vocab=4).vocabulary.tokens == ["</s>", "<unk>", "c", "a"]


def test_the_default_unit_suits_the_text():
    sentences = zipf_lines(200)
    wrapped = textwrap.wrap(" ".join(sentences), 70)
    assert load(sentences).train.unit == "line"
    assert load(wrapped).train.unit == "stream"
    assert load([" ".join(sentences)]).train.unit == "stream"
    assert load(sentences, tokens="char").train.unit == "stream"
    counted = load_dataset(wrapped, counted=True)
    assert counted.train.unit == "line"
    assert spelt(counted) == spelt(load(wrapped))  # so the two kinds of model compare and mix


def test_a_validation_text_adds_nothing_to_the_vocabulary():
    dataset = load_dataset(["a b"], valid=["a z"])
    assert dataset.valid.ids.tolist() == [2, UNKNOWN, BOUNDARY]


def test_positions_map_to_the_lines_of_the_file(save):
    text = load(save("\n<s> a b </s>\n\n\nc\nd\n")).train
    assert [text.line_of(i) for i in range(len(text))] == [2, 2, 2, 5, 5, 6, 6]
    assert text.split_end(0.3)[1].line_of(0) == 6
    assert Text(np.array([2, 0, 3, 0])).line_of(2) == 2


def test_the_end_is_held_out_in_whole_lines_unless_there_is_only_one():
    text = load(zipf_lines(100)).train
    head, end = text.split_end(0.1)
    assert head.ids[-1] == BOUNDARY
    assert [*head.ids, *end.ids] == [*text.ids]
    assert abs(len(end) - len(text) / 10) < 5
    head, end = load(["a b " * 500], unit="line").train.split_end(0.1)
    assert (len(head), len(end), head.ids[-1]) == (902, 100, BOUNDARY)


@pytest.mark.parametrize("separator", [" ", "\n"], ids=["one enormous line", "many lines"])
def test_memory_beyond_the_ids_does_not_grow_with_the_text(save, separator):
    def overhead(repeats):
        path = save(("one two three four five six seven eight nine ten" + separator) * repeats)
        tracemalloc.start()
        text = load(path).train
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert np.count_nonzero(text.ids) == 10 * repeats
        return peak - 1.1 * (text.ids.nbytes + 3 * text.line_ends.nbytes)

    with mock.patch.multiple(reading, BLOCK_BYTES=8192), mock.patch("lm.text.encoded.CHUNK", 1024):
        assert overhead(10_000) < 1.5 * overhead(1_000)


awkward = st.text(st.sampled_from("ab é\u0301語😀\t\xa0\r\n\n<>"), max_size=60)


@quick
@given(awkward, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.integers(1, 9))
def test_the_size_of_a_block_never_shows(save, text, encoding, block_bytes):
    text = "x" + text
    path = save(text.encode(encoding))
    lines = re.split("\r\n|\r|\n", unicodedata.normalize("NFC", text))
    lines = lines if lines[-1] else lines[:-1]
    with mock.patch.object(reading, "BLOCK_BYTES", block_bytes):
        assert list(read_lines(path)) == lines
        words = [w for line in lines if line.split() for w in [*line.split(), "</s>"]]
        assert spelt(load(path)) == words
        for tokens in ("char", "byte", "bpe"):
            dataset = load(path, tokens=tokens)
            assert dataset.vocabulary.decode(dataset.train.ids) == "\n".join(lines) + "\n"
            assert dataset.train.spelling.sizes.sum() == len("\n".join(lines).encode()) + 1


@quick
@given(st.binary(max_size=40), st.sampled_from(["word", "char", "byte"]))
def test_any_bytes_give_a_text_or_a_message(save, data, tokens):
    try:
        dataset = load(save(data), tokens=tokens)
    except UserError as error:
        assert "my.txt" in str(error)
    else:
        assert dataset.train.ids[-1] == BOUNDARY
        assert Vocabulary.from_json(dataset.vocabulary.to_json()) == dataset.vocabulary


def test_streamed_pieces_join_words_and_wait_for_whole_characters():
    words = Vocabulary(["a", "b"])
    assert list(map(words.decoder(after="x"), [2, 1, 0, 3])) == [" a", " <unk>", "\n", "b"]
    assert words.decode(np.array([2, 3, 0, 2])) == "a b\na"
    bytes_ = load(["é"], tokens="byte").vocabulary
    assert list(map(bytes_.decoder(), bytes_.encode("é\n"))) == ["", "é", "\n"]
    assert words.unseen("a z y z") == ["z", "y"]


@pytest.mark.parametrize(
    "source",
    ["[", "{}", '{"tokens": ["a"]}', '{"tokens": ["</s>", "<unk>"], "kind": "syllable"}'],
)
def test_a_damaged_vocabulary_is_refused(source):
    with pytest.raises(UserError, match="damaged"):
        Vocabulary.from_json(source)
