"""Tables of counts: the worked example, and the many ways in which it gets saved."""

import csv
import io
import math
from collections import Counter
from fractions import Fraction as F

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lm
from lm.cli import main
from lm.errors import UserError
from lm.models.ngram import NGram
from tests.lm.counted import SMOOTHED, fit, quick, zipf_lines

FOLLOWERS = {
    "I": {"finished": 40, "work": 20, "saw": 30},
    "finished": {"work": 10, "the": 8, "beautiful": 5, "gift": 3},
    "work": {"finished": 5},
    "saw": {"finished": 5, "work": 5, "the": 8, "beautiful": 5, "gift": 3},
    "the": {"finished": 10, "work": 15, "beautiful": 20, "gift": 10},
    "beautiful": {"work": 5, "gift": 10},
    "gift": {"finished": 5, "beautiful": 3},
}
WORDS = list(FOLLOWERS)
GRID = [["", *WORDS]] + [[h, *(FOLLOWERS[h].get(w, 0) for w in WORDS)] for h in WORDS]
LIST = [[h, w, count] for h in WORDS for w, count in FOLLOWERS[h].items()]


def as_text(rows, delimiter=",", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **dialect).writerows(rows)
    return text.getvalue()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "counts.csv"


@pytest.fixture(scope="module")
def read(path):
    def read(text, saved_as="utf-8", **options):
        path.write_bytes(text.encode(saved_as))
        return NGram.from_table(path, **options)

    return read


def test_the_worked_probabilities(read):
    model = read(as_text(GRID))
    assert model.fraction("work", "finished") == F(5, 13)
    assert model.prob("work", "finished") == pytest.approx(5 / 13)
    assert read(as_text(GRID), smoothing="add-k").fraction("work", "finished") == F(1, 3)
    assert model.evaluate(["I saw the gift"]).perplexity == pytest.approx(
        (1 / 3 * 8 / 26 * 10 / 55) ** (-1 / 3)
    )


@pytest.mark.parametrize(
    ("prefix", "beam", "words", "probability"),
    [
        ("I", 1, "finished work", F(20, 117)),
        ("I", 10, "work finished", F(2, 9)),
        ("Is the work", 1, "finished", 1),
        ("Is the work", 10, "finished", 1),
        ("I saw", 1, "the beautiful gift", F(32, 429)),
        ("I saw", 10, "the work finished", F(12, 143)),
        ("the", 1, "beautiful gift finished work", F(25, 429)),
        ("the", 10, "work finished work finished", F(15, 143)),
    ],
)
def test_the_worked_continuations(read, prefix, beam, words, probability):
    model, length = read(as_text(GRID)), len(words.split())
    best = model.beam_search(prefix, beam=beam, length=length)[0]
    assert best.text == f"{prefix} {words}"
    assert math.prod(model.fractions(model.vocabulary.encode(best.text))[-length:]) == probability


def test_probability_from_counts(read):
    pairs = "hours,grade,count\n10,3.8,3\n12,3.8,1\n10,3.9,1\n12,3.9,1\n10,4.0,1\n12,4.0,2\n"
    model = read(pairs)
    assert model.fraction("3.8") == F(4, 9)
    assert model.fraction("4.0", "12") == F(1, 2)
    assert model.fraction("3.9", "10") + model.fraction("4.0", "10") == F(2, 5)
    assert read(",10,12\n3.8,3,1\n3.9,1,1\n4.0,1,2\n").fraction("12", "3.9") == F(1, 2)


with_totals = [[*GRID[0], "Total"]] + [[*row, sum(row[1:])] for row in GRID[1:]]
with_totals.append(["Total", *map(sum, zip(*(row[1:] for row in with_totals[1:]), strict=True))])
SAVED = {
    "tabs": as_text(GRID, "\t"),
    "semicolons": "sep=;\n" + as_text(GRID, ";"),
    "quoted": as_text(GRID, quoting=csv.QUOTE_ALL),
    "padded": as_text(GRID).replace(",", " , "),
    "aligned": "".join("".join(f"{cell:<10}" for cell in row) + "\n" for row in GRID),
    "markdown": "|".join(["", *GRID[0], "\n", *["---"] * 8, "\n"])
    + as_text([["", *row, ""] for row in GRID[1:]], "|"),
    "corner": as_text([["first \\ second", *WORDS], *GRID[1:]]),
    "no corner": as_text([WORDS, *GRID[1:]], "\t"),
    "blank zeros": as_text([[cell or "" for cell in row] for row in GRID]),
    "decimals": as_text([GRID[0]] + [[h, *(f"{c},00" for c in cs)] for h, *cs in GRID[1:]], ";"),
    "titles": as_text([["Bigrams", "week 3"], [""] * 8, *GRID[:3], [], *GRID[3:], ["A note"]]),
    "offset": as_text([["", *row, "", ""] for row in GRID]),
    "totals": as_text(with_totals),
    "list": as_text(LIST, "\t"),
    "list with a header": as_text([["first", "second", "n"], *LIST, ["Total", "", 225]]),
    "list of whole bigrams": as_text([["bigram", "count"]] + [[f"{h} {w}", c] for h, w, c in LIST]),
    "list from uniq -c": "".join(f"{c:7} {h} {w}\n" for h, w, c in LIST),
    "typed list": "Table 1\n" + as_text(LIST).replace(",", ", "),
    "list with a title": "Table, 1\n" + as_text([["first", "second", "count"], *LIST]),
    "labelled corner": as_text([["word", *WORDS], *GRID[1:]]),
    "grid with notes": as_text([[*GRID[0], "Notes"], [*GRID[1], "the commonest"], *GRID[2:]]),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    model = read(SAVED[form], saved_as="utf-16" if form == "tabs" else "utf-8-sig")
    assert model.vocabulary.tokens[2:] == sorted(WORDS)
    for h, followers in FOLLOWERS.items():
        for w in WORDS:
            assert model.fraction(w, h) == F(followers.get(w, 0), sum(followers.values()))


@pytest.mark.parametrize(
    "text",
    [
        "bigram,count,docs\nwe row,30,4\nwe sail,10,2",
        "bigram,docs,count\nwe row,4,30\nwe sail,2,10",
        "bigram,tags,count\nwe row,PRP VB,30\nwe sail,PRP VB,10",
        "bigram,count,frequency\nwe row,30,0.75\nwe sail,10,0.25",
        "w1,w2,count,rank\nwe,row,30,1\nwe,sail,10,2",
        "w1,w2,n,rank\nwe,row,30,1\nwe,sail,10,2",
        "w1,w2,n,p\nwe,row,30,75%\nwe,sail,10,25%",
        "w1,w2,docs,count\nwe,row,4,30\nwe,sail,2,10",
        "w1,w2,count,country\nwe,row,30,UK\nwe,sail,10,US",
        "rank,a,b,freq\n1,we,row,30\n2,we,sail,10",
        "count,w1,w2\n30,we,row\n10,we,sail",
        "count,w1,w2,rank\n30,we,row,1\n10,we,sail,2",
        ",w1,w2,count\n7,we,row,30\n3,we,sail,10",  # pandas, in its several ways
        ",w1,w2,n\n0,we,row,30\n1,we,sail,10",
        ",bigram,count,docs,rank\n0,we row,30,4,1\n1,we sail,10,2,2",
        ",Unnamed: 0,bigram,count\n0,0,we row,30\n1,1,we sail,10",
        ",0,1,2\n0,we,row,30\n1,we,sail,10",
        "0,1,2\nwe,row,30\nwe,sail,10",
        ",count\nwe row,30\nwe sail,10",
        ",0\nwe row,30\nwe sail,10",
        ",,0\nwe,row,30\nwe,sail,10",
        "w1,w2,count,notes\nwe,row,30,\nwe,sail,10,seen 2 times",
        "w1,w2,note,count\nwe,row,common,30\nwe,sail,rare,10",
        "w1,w2,count,why\nwe,row,30\nwe,sail,10,rare",
        "w1,w2,count\nwe,row,30,common\nwe,sail,10,rare",
        'bigram,count,notes\nwe row,30,"see page 2,\nand 3"\nwe sail,10,',
        'bigram\tnotes\tcount\nwe row\t"two\nlines"\t30\nwe sail\t\t10',
        "we,row,30,\nwe,sail,10,rare",
        "we\xa0row,30\nwe sail,10",
    ],
)
def test_a_list_may_have_other_columns(read, text):
    model = read(text)
    assert model.vocabulary.tokens[2:] == ["row", "sail", "we"]
    assert model.fraction("row", "we") == F(3, 4)


def test_a_word_called_count_is_a_word(read):
    assert read(",I,count\nI,1,3\ncount,2,0").fraction("count", "I") == F(3, 4)
    assert read("history\\word,count,docs\nwe,3,1").fraction("count", "we") == F(3, 4)
    assert read("word,count,docs\ncount,3,9\ndocs,1,9\na,2,9\nb,2,9").fraction("count") == F(3, 8)


@pytest.mark.parametrize(
    "written", ["1200", '"1,200"', "1.200", "1\xa0200", '"1,200.00"', "1200.0", "1.2E+03"]
)
def test_counts_may_be_grouped(read, written):
    assert read(f"a,b,{written}\na,c,1\n").fraction("c", "a") == F(1, 1201)


def test_a_word_called_total_is_a_word(read):
    assert read(",a,total\na,1,2\ntotal,3,4\n").fraction("total", "total") == F(4, 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no table"),
        ("only\nwords here\n", "holds no table"),
        (",a,b\na,0,0\n", "no count above 0"),
        (",a,b\na,1,2\nb,-3,4\n", "line 3: '-3' is not a count"),
        (",a,b\na,0.5,0.5\n", "line 2: '0.5' is not a count"),
        (",a,b\na,1,#REF!\n", "line 2: '#REF!' is not a count"),
        (",a,b\na,1.000,2.500\n", "line 2: 1.000 could be a decimal or thousands"),
        ("w,v,count\na,b,n/a\na,c,1\n", "line 2: 'n/a' is not a count"),
        ("w,v,count\na,c,1\na,b,\n", "line 3: 'a b' has no count"),
        (",a,b\na,1,2\nb,3\n", "line 3: 1 counts, but the header has 2"),
        ("a,b,1\nc,d,2\na,b,3\n", "line 3: 'a b' already has a count, on line 1"),
        ("grade,10,12\n3.8,3,1\n", "line 1: .*could be a grid or a list"),
        ("we row,30,4\nwe sail,10,2\n", "line 1: .*unclear which numbers are the counts"),
        ("bigram,n,docs\nwe row,30,4\n", "line 1: .*unclear which numbers are the counts"),
        (",count,docs\nwe row,30,4\n", "line 1: .*unclear which numbers are the counts"),
        ("bigram,tf,doc_count\nwe row,30,4\n", "line 1: 'tf' or 'doc_count' could be the counts"),
        ("w1,w2,count,freq\nwe,row,30,4\n", "line 1: 'count' or 'freq' could be the counts"),
        ("0,we,row,30\n1,we,sail,10\n", "line 1: column 1 or column 4 could be the counts"),
        ("we,row,30,4\nwe,sail,10,2\n", "line 1: column 3 or column 4 could be the counts"),
        ("w2,w1,count\nrow,we,30\n", "line 1: words are read from left to right"),
        (
            "w,v,count\na,a,1\nb,a,1\nc,a,1\na,b,1,200\n",
            "line 1: 'count' or column 4 could be the counts",
        ),
        ("bigram,rank\nwe row,1\n", "line 1: no column seems to be the counts"),
        ("a,b,year,count\nwe,row,1999,30\n", "line 1: 'year' holds only numbers"),
        ("a b,1\na b c,2\n", "line 2: 'a b c' is 3 words"),
        ("a,b,1\nc,d,\ne,f,1\n", "line 2: .*no count"),
        ("a,b," + "9" * 30, "above the largest count"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(read, text, message):
    with pytest.raises(UserError, match=rf"counts\.csv.*{message}"):
        read(text)


def test_a_table_may_have_markers_and_padded_trigrams(read):
    model = read("<s> <s> a\t3\n<s> <s> b\t1\n<s> a b\t3\n<s> b </s>\t1\na b </s>\t3\n")
    assert model.fractions(model.vocabulary.encode("a b\n")) == [F(3, 4), 1, 1]
    assert model.evaluate(["a b"]).tokens == 3


@pytest.mark.parametrize(
    ("start", "end"), [("<S>", "</S>"), ("<BOS>", "<EOS>"), ("_START_", "_END_"), ("<s>", "<s>")]
)
def test_markers_as_others_spell_them(read, start, end):
    model = read(f"{start} we\t30\n{start} they\t10\nwe row\t30\nthey row\t10\nrow {end}\t40")
    assert math.exp(model.score("we row").log_prob) == pytest.approx(0.75)


def test_beside_our_markers_other_spellings_are_words(read):
    assert read("<s> <S>\t1\n<s> a\t3\n<S> </s>\t1\na </s>\t3").fraction("<S>") == F(1, 4)


def ngrams_of(lines, orders, padding=1):
    padded = [["<s>"] * padding + line.split(" ") + ["</s>"] * padding for line in lines]
    spans = [(words, i, n) for words in padded for n in orders for i in range(len(words) - n + 1)]
    return sorted(Counter(" ".join(words[i : i + n]) for words, i, n in spans).items())


@pytest.mark.parametrize("options", SMOOTHED[:1] + SMOOTHED[2:], ids=lambda o: o["smoothing"])
@pytest.mark.parametrize(
    ("orders", "padding", "separator"),
    [([1, 2, 3], 1, "\t"), ([1, 2, 3], 1, " "), ([1, 2, 3], 2, "\t"), ([3], 2, "\t")],
    ids=["SRILM", "SRILM with spaces", "NLTK's everygrams", "NLTK's trigrams"],
)
def test_a_texts_counts_give_the_texts_model(read, orders, padding, separator, options):
    lines = [*zipf_lines(60), "<unk> 7"] + ['" w0 " w1', '"w0"'] * (separator == "\t")
    counts = ngrams_of(lines, orders, padding)
    model = read("".join(f"{ngram}{separator}{c}\n" for ngram, c in counts), **options)
    trained = fit(lines, order=3, **options)
    for line in [*lines[-4:], *zipf_lines(10, seed=1)]:
        np.testing.assert_allclose(model.score(line).log_prob, trained.score(line).log_prob)


def test_counts_that_were_cut_off_and_words_with_a_no_break_space(read):
    model = read("a\t9\na b\t2\na b\xa0c\t6\nb\xa0c\t7\n")
    assert [model.fraction(word, "a") for word in ("b", "b\xa0c")] == [F(1, 4), F(3, 4)]
    assert model.fraction("b") == F(2, 18)  # it has no count of its own, so that of "a b"


def test_the_table_command_saves_a_smoothed_model(path, tmp_path):
    path.write_text(as_text(GRID))
    output = tmp_path / "add-one.safetensors"
    assert main(["table", str(path), "--smoothing", "add-k", "-o", str(output)]) == 0
    model = lm.load(output)
    assert (model.fraction("work", "finished"), model.markers) == (F(1, 3), False)


words = st.sampled_from(["a", "b", "é", ",", ";", '"', "'", "|", "#", "=1+1", "7", "count", "-"])
bigrams = st.dictionaries(st.tuples(words, words), st.integers(1, 99_999), min_size=2, max_size=9)


@quick
@given(bigrams, st.sampled_from("\t,;"), st.booleans())
def test_any_table_reads_back_as_written(read, counts, delimiter, as_grid):
    rows = [["first", "second", "count"]] + [[h, w, c] for (h, w), c in counts.items()]
    if as_grid:
        known = sorted({word for pair in counts for word in pair})
        rows = [["", *known]] + [[h, *(counts.get((h, w), 0) for w in known)] for h in known]
    model = read(as_text(rows, delimiter))
    for (h, w), count in counts.items():
        total = sum(c for (other, _), c in counts.items() if other == h)
        assert model.fraction(w, h) == F(count, total)


@quick
@given(
    st.lists(st.lists(st.sampled_from(["", "a", "b c", "1", "20", "Total", '"', "-"]), max_size=4))
)
def test_any_cells_give_a_model_or_a_message(read, rows):
    try:
        model = read("\n".join(map(",".join, rows)))
    except UserError as error:
        assert "counts.csv" in str(error)
    else:
        assert model.distribution().sum() == pytest.approx(1)


def test_notes_on_the_layout_come_only_with_a_table_that_was_read(tmp_path, caplog):
    path = tmp_path / "counts.csv"
    caplog.set_level("INFO", logger="lm")
    opening = "Bigrams\nfirst,second,n\nI,saw,3\n"
    path.write_text(opening + "I,saw,4\n")
    with pytest.raises(UserError, match="already has a count"):
        NGram.from_table(path)
    assert not caplog.messages
    path.write_text(opening + "I,work,4\n")
    NGram.from_table(path)
    left_out, header = caplog.messages
    assert "line 1 is left out" in left_out and "line 2 has no count" in header
