"""ARPA files, against values worked out on paper and against KenLM."""

import csv
import gzip
import math
import os
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lm
from lm.cli import main
from lm.errors import UserError
from lm.models.ngram import NGram
from lm.text import Text, load_dataset
from tests.lm.counted import EVERY_SMOOTHING, SMOOTHED, fit, quick, zipf_lines

TRAIN, TEST = zipf_lines(250), [*zipf_lines(20, seed=1), "w0 new w1 w0"]
KENLM_MODELS = Path(os.environ.get("LM_DATA", "no folder")).parent / "arpa"

# Pruned, as files from other toolkits are: "b b a" is listed though its context "b b" is not.
SMALL = """\
\\data\\
ngram 1=5
ngram 2=3
ngram 3=2

\\1-grams:
-99\t<s>\t-0.5
-1\t</s>
-2\t<unk>
-0.6\ta\t-0.25
-0.7\tb\t-0.125

\\2-grams:
-0.2\t<s> a\t-0.0625
-0.3\ta b
-0.4\tb </s>

\\3-grams:
-0.1\t<s> a b
-0.05\tb b a

\\end\\
"""
EXPECTED = {
    "a b": [-0.2, -0.1, -0.4],
    "a a": [-0.2, -0.0625 - 0.25 - 0.6, -0.25 - 1],
    "b b a z": [-0.5 - 0.7, -0.125 - 0.7, -0.05, -0.25 - 2, -1],
}


def log10_scores(model, lines):
    return model.log_probs(Text.from_string(lines, model.vocabulary, model.unit)) / math.log(10)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arpa")

    def read(content, name="small.arpa"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return lm.load(folder / name)

    return read


SAVED = {
    "clean": SMALL,
    "windows": SMALL.replace("\n", "\r\n").encode("utf-16"),
    "spaces": SMALL.replace("\t", "  ").replace("\n", " \n").rstrip(),
    "comments": "Made for a test\n\n" + SMALL.replace("\n\n", "\n").replace("1=", " 1=  "),
    "capitals": SMALL.replace("<unk>", "<UNK>"),
    "capital markers": SMALL.replace("s>", "S>"),
    "padding": SMALL.replace("2=3", "2=5").replace("b </s>", "b </s>\n-1 <s> <s> -3\n-1 </s> a"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_small_file_backs_off_as_worked_out(read, form, tmp_path):
    first = read(SAVED[form])
    for model in (first, lm.load(first.save(tmp_path / "saved.safetensors"))):
        for sentence, expected in EXPECTED.items():
            assert log10_scores(model, sentence) == pytest.approx(expected)
        assert math.log10(model.prob("b", "b")) == pytest.approx(-0.825)
        assert math.log10(model.prob("a", "b b")) == pytest.approx(-0.05)


def test_a_file_without_unk_gives_it_what_kenlm_does(read):
    model = read(SMALL.replace("1=5", "1=4").replace("-2\t<unk>\n", ""))
    assert log10_scores(model, "z")[0] == pytest.approx(-100.5)
    with pytest.raises(UserError, match="no exact fractions"):
        model.fraction("a")


def test_a_file_without_the_end_marker_is_scored_without_markers(read, tmp_path, caplog):
    text = SMALL.replace("1=5", "1=4").replace("2=3", "2=2")
    first = read(text.replace("-1\t</s>\n", "").replace("-0.4\tb </s>\n", ""))
    assert "has no </s>" in caplog.text
    for model in (first, lm.load(first.save(tmp_path / "saved.safetensors"))):
        assert model.evaluate(["a b"]).perplexity == pytest.approx(10**0.1)


@pytest.mark.parametrize("word", ["New\xa0York", "x\u3000y", "\xa0", "x\u2028y"])
def test_a_word_may_hold_a_space_that_is_not_ascii(read, word, tmp_path):
    unpruned = (
        SMALL.replace("b b a", "<s> a a")
        .replace("2=3", "2=4")
        .replace("a b\n-0.4", "a b\n-1\ta a\n-0.4")
    )
    first = read(re.sub(r"\bb\b", word, unpruned))
    saved, exported = first.save(tmp_path / "m.safetensors"), first.to_arpa(tmp_path / "m.arpa")
    for model in (first, lm.load(saved), lm.load(exported)):
        assert log10_scores(model, f"a {word}") == pytest.approx(EXPECTED["a b"])
        assert model.score(f"a {word}").log_prob == pytest.approx(-0.7 * math.log(10))
    kenlm = pytest.importorskip("kenlm")
    assert kenlm.Model(str(exported)).score(f"a {word}") == pytest.approx(-0.7)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "", "is not an ARPA file"),
        ("\\data\\", "iARPA\n\n\\data\\", "compile-lm --text yes"),
        ("\\data\\", "qARPA\n\n\\data\\", "quantised"),
        ("\\end\\", "", "is cut short"),
        ("-0.3\ta b\n", "", r"\[5, 2, 2\] n-grams.*header says \[5, 3, 2\]"),
        ("-0.3\ta b", "-0.3\ta c", "line 15: 'c' is not among the 1-grams"),
        ("-0.3\ta b", "-0.3\ta", "line 15.*expected log10 p, 2 token"),
        ("-0.3\ta b", "-0,3\ta b", "line 15.*-0,3"),
        ("-0.3\ta b", "0.3\ta b", "line 15.*not the log10 of a probability"),
        ("-0.3\ta b", "nan\ta b", "line 15.*not the log10 of a probability"),
        ("\\3-grams", "\\4-grams", "line 18.*no such section"),
        ("2=3", "2=3000000000", "line 3.*too large"),
    ],
)
def test_a_damaged_file_is_refused_with_its_line(read, old, new, message):
    with pytest.raises(UserError, match=rf"small\.arpa.*{message}"):
        read(SMALL.replace(old, new))


@quick
@given(st.integers(0, len(SMALL)), st.integers(0, 12), st.text("\\-=.0123 \t\nab<s/>", max_size=4))
def test_any_edit_gives_a_model_or_a_message(read, start, removed, inserted):
    try:
        model = read(SMALL[:start] + inserted + SMALL[start + removed :])
    except UserError as error:
        assert "small.arpa" in str(error)
    else:
        assert not np.isnan(log10_scores(model, list(EXPECTED))).any()


@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize("options", EVERY_SMOOTHING, ids=lambda options: options["smoothing"])
def test_an_exported_model_reads_back_the_same(options, order, tmp_path):
    model = fit(TRAIN, order=order, **options)
    again = NGram.from_arpa(model.to_arpa(tmp_path / "model.arpa"))
    assert again.vocabulary == model.vocabulary
    np.testing.assert_allclose(log10_scores(again, TEST), log10_scores(model, TEST), atol=1e-6)


@quick
@given(
    st.lists(st.text("aB \t\xa0é語#\\<U+>", min_size=1).map("x".__add__), min_size=1, max_size=4),
    st.sampled_from(["word", "char", "byte"]),
    st.sampled_from(["line", "stream"]),
)
def test_any_tokens_survive_export(tmp_path_factory, lines, tokens, unit):
    model = fit(lines, tokens=tokens, unit=unit, lower=True)
    again = lm.load(model.to_arpa(tmp_path_factory.getbasetemp() / "any.arpa.gz", force=True))
    assert again.vocabulary == model.vocabulary
    for line in lines:
        np.testing.assert_allclose(log10_scores(again, line), log10_scores(model, line), atol=1e-6)


@pytest.mark.parametrize("unit", ["line", "stream"])
@pytest.mark.parametrize("options", SMOOTHED, ids=lambda options: options["smoothing"])
def test_kenlm_scores_our_export_as_we_do(options, unit, tmp_path):
    kenlm = pytest.importorskip("kenlm")
    model = fit(TRAIN, order=4, unit=unit, lower=True, **options)
    theirs = kenlm.Model(str(model.to_arpa(tmp_path / "model.arpa")))
    for line in TEST:
        expected = [score for score, _, _ in theirs.full_scores(line)]
        np.testing.assert_allclose(log10_scores(model, line), expected, atol=1e-5)


def test_kenlm_reads_orders_2_to_6_as_the_manual_says(tmp_path):
    kenlm = pytest.importorskip("kenlm")

    def theirs(order):
        return kenlm.Model(str(fit(TRAIN, order=order).to_arpa(tmp_path / f"{order}.arpa")))

    for order in (2, 6):
        ours = log10_scores(fit(TRAIN, order=order), TEST[0]).sum()
        assert theirs(order).score(TEST[0]) == pytest.approx(ours, abs=1e-4)
    for order, reason in [(1, "at least a bigram"), (7, "KENLM_MAX_ORDER")]:
        with pytest.raises(OSError, match=reason):
            theirs(order)


@pytest.mark.skipif(not KENLM_MODELS.is_dir(), reason="no arpa folder beside LM_DATA")
def test_kenlms_own_test_models():
    with open(KENLM_MODELS / "expected.tsv", encoding="utf-8") as file:
        cases = list(csv.DictReader(file, delimiter="\t"))
    assert cases
    for case in cases:
        model = NGram.from_arpa(KENLM_MODELS / case["file"])
        log_probs, state = model.backoff.log_p[:1], model.start()  # with no context, the unigrams
        for token in model.vocabulary.encode(case["context"]):
            log_probs, state = model.advance(state, np.array([token]))
        found = log_probs[0][model.vocabulary.id_of(case["word"])] / math.log(10)
        assert found == pytest.approx(float(case["log10p"]), abs=1e-5), case


def test_the_export_command_replaces_nothing_unasked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fit(TRAIN).save("kn.safetensors")
    assert main(["export", "kn.safetensors"]) == 0
    assert main(["export", "kn.safetensors", "-o", "kn.arpa.gz"]) == 0
    assert gzip.decompress(Path("kn.arpa.gz").read_bytes()) == Path("kn.arpa").read_bytes()
    assert main(["export", "kn.safetensors", "-o", "kn.arpa"]) == 1
    assert main(["export", "kn.arpa", "-o", "kn.arpa", "--force"]) == 1
    Path("counts.tsv").write_text("a\tb\t1\n")
    assert main(["export", "counts.tsv"]) == 1
    errors = capsys.readouterr().err
    assert all(cause in errors for cause in ("already exists", "is an input", "needs <s> and </s>"))


def test_a_gzipped_file_unpacks_under_its_own_name(tmp_path):
    model = NGram.fit(load_dataset(["a b", "a c"], counted=True))
    packed = model.to_arpa(tmp_path / "toy.arpa.gz").read_bytes()
    assert packed[10:].split(b"\0")[0] == b"toy.arpa"  # the name follows ten bytes of header
