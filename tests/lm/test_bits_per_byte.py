"""Bits per byte are the length of a code, over a size that doesn't depend on the tokens."""

import itertools
import math
import os

import pytest

import lm
from lm.text import Text, TextOptions, Tokeniser, Vocabulary, hold_out, load_dataset, load_text
from tests.lm.counted import zipf_lines

BYTE = math.log2(257)
MESSY = "  Un café,\tÉté 語!\n\n \n<unk> a  b\n"


def length(result):
    return result.bits_per_byte * result.bytes


def test_a_worked_example():
    model = lm.train("ngram", ["a a b"], order=1, smoothing="add-k", k=1)
    a, unknown, end = 3 / 8, 1 / 8, 2 / 8
    result = model.evaluate(["a thé <unk>"])
    spelt = 1 + 5 * BYTE, 1  # four bytes and an end; and the flag alone
    assert result.bytes == 13
    assert length(result) == pytest.approx(-math.log2(a * unknown**2 * end) + sum(spelt))


def test_what_the_tokens_leave_out_is_paid_for():
    def paid(text, **rules):
        vocabulary = Vocabulary(["ab", ","], Tokeniser(**rules))
        read = Text.from_string(text, vocabulary, "stream")
        return read.spelling.before(len(read))[1]

    usual = -math.log2(15 / 16)
    assert paid("ab , ab") == 0
    assert paid("Ab ab", lower=True) == pytest.approx(4 + 3 * usual)
    assert paid("ab, ab,", split_punctuation=True) == 4
    assert paid("ab ab ab\n\nab", line_tokens=False) == pytest.approx(2 * 4 + 2 * usual)


def test_for_known_ascii_characters_it_is_the_bits_of_a_token():
    model = lm.train("ngram", ["ab c", "", "ba"], tokens="char")
    result = model.evaluate(["a  b", "", "c"])
    assert result.bits_per_byte == pytest.approx(result.bits)


@pytest.mark.parametrize(
    ("options", "alphabet"),
    [
        ({}, "axy"),
        ({"tokens": "char"}, "axy"),
        ({"tokens": "char", "lower": True}, "aA"),
        ({"split_punctuation": True}, ". "),
    ],
)
def test_the_probabilities_of_all_texts_sum_to_at_most_one(options, alphabet):
    """Kraft's inequality. The tokens alone break it, since they confuse one text with another."""
    lines = ["a", "aa", "aaa", "b", "c"] if "x" in alphabet else [alphabet[0] * 4] * 9
    model = lm.train("ngram", lines + lines[:3], unit="line", min_count=2, order=5, **options)
    spellings = (
        itertools.product(alphabet, repeat=n) for n in range(1, 8 if " " in alphabet else 5)
    )
    texts = {" ".join("".join(letters).split()) for letters in itertools.chain(*spellings)} - {""}
    results = [model.evaluate([text]) for text in texts]
    assert sum(2 ** -length(result) for result in results) <= 1
    assert sum(2 ** -(result.bits * result.tokens) for result in results) > 1


@pytest.mark.parametrize("unit", ["line", "stream"])
@pytest.mark.parametrize("tokens", ["word", "char", "byte", "bpe"])
def test_the_size_is_that_of_the_file_whatever_the_tokens(tokens, unit, tmp_path):
    model = lm.train("ngram", ["a b", "un café"], tokens=tokens, unit=unit, lower=True)
    (tmp_path / "clean").write_bytes(MESSY.encode())
    (tmp_path / "windows").write_bytes(MESSY.replace("\n", "\r\n").encode("utf-16"))
    clean, windows = (model.evaluate(tmp_path / name) for name in ("clean", "windows"))
    assert clean.bytes == os.path.getsize(tmp_path / "clean") == windows.bytes
    assert clean.bits_per_byte == windows.bits_per_byte > 0


@pytest.mark.parametrize("options", [{}, {"unit": "stream", "lower": True}, {"tokens": "bpe"}])
def test_a_held_out_part_costs_what_a_file_of_it_would(options):
    lines = [f"{line}  Née{i % 350}" for i, line in enumerate(zipf_lines(500, types=400))]
    data = hold_out(load_dataset(lines, TextOptions(**options)), 0.1)
    held, vocabulary = data.valid, data.vocabulary
    apart = [lines[i - 1] for i in dict.fromkeys(map(held.line_of, range(len(held))))]
    if vocabulary.kind == "word":
        counts = data.train.counts(len(vocabulary))
        kept = [token for token, n in zip(vocabulary.tokens, counts, strict=True) if n >= 2]
        vocabulary = Vocabulary(kept, vocabulary.tokeniser)
    file = load_text(apart, vocabulary, held.unit)
    assert held.spelling.before(len(held)) == pytest.approx(file.spelling.before(len(file)))


def test_calling_most_words_unknown_wins_on_perplexity_alone():
    train, test = zipf_lines(600, types=200), zipf_lines(50, seed=1, types=200)
    models = {
        "few": lm.train("ngram", train, max_vocab=4),
        "all": lm.train("ngram", train),
        "subwords": lm.train("ngram", train, tokens="bpe"),
    }
    assert models["few"].evaluate(test).perplexity < models["all"].evaluate(test).perplexity
    comparison = lm.compare(models, on=[test])
    report = comparison.to_dict()
    figures = [row["results"][0]["bits_per_byte"] for row in report["models"]]
    assert report["ranked_by"] == "bits_per_byte" and figures == sorted(figures)
    assert (report["models"][-1]["name"], report["models"][-1]["rank"]) == ("few", 3)
    assert "% unknown" in str(comparison) and "lm vocab" in str(comparison)


def test_a_table_with_no_markers_has_none(tmp_path):
    (tmp_path / "counts.tsv").write_text("a\tb\t3\nb\ta\t1\n")
    table = lm.load(tmp_path / "counts.tsv")
    assert math.isnan(table.evaluate(["a b"]).bits_per_byte)
    with pytest.raises(lm.UserError, match="no bits per byte"):
        lm.compare([table, lm.train("ngram", ["a b"])], on=[["b a"]])


@pytest.mark.parametrize("unit", ["line", "stream"])
def test_blank_lines_can_be_counted_as_in_wikitext(unit, tmp_path):
    lines = [" ", " = Title = ", " ", "", "<s> a b </s>", " "]
    for family, budget in [("ngram", {}), ("gru", {"dim": 4, "hidden": 4, "steps": 2})]:
        model = lm.train(family, lines * 2, blank_lines=True, unit=unit, **budget)
        model = lm.load(model.save(tmp_path / f"{family}.safetensors"))
        result = model.evaluate(lines)
        assert result.tokens == 5 + len(lines) and result.conventions["blank_lines"]
        assert lm.audit(model, lines)
    assert lm.train("ngram", lines, unit=unit).evaluate(lines).tokens == 5 + 2
