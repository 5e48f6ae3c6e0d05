"""One vocabulary for the models of several texts."""

import pytest

import lm
from lm.text import Files, load_dataset
from lm.text.corpora import CORPORA, Corpus
from tests.lm.counted import zipf_lines

NEWS, PLAYS = ["Stocks fell, <unk> said", "a  café #1"], ["O Romeo, Romeo!", "", "a\tplague"]


@pytest.mark.parametrize(
    "options",
    [{}, {"lower": True, "split_punctuation": True}, {"tokens": "char"}, {"tokens": "byte"}],
)
def test_a_list_holds_the_vocabulary_and_its_rules(options, tmp_path):
    path = tmp_path / "vocab.txt"
    made = lm.vocab(NEWS + PLAYS, path, **options)
    assert made == lm.train("ngram", NEWS + PLAYS, **options).vocabulary
    assert len(path.read_bytes().splitlines()) == len(made) + bool(options)
    news = lm.train("ngram", NEWS, vocab=path)
    plays = lm.train("gru", PLAYS, vocab=news, dim=4, hidden=4, steps=1)
    assert news.vocabulary == plays.vocabulary == made
    assert lm.mix([news, plays], ["a O said"]).record["valid"]["unknown"] == 0


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("v.txt", b"a\ncaf\xc3\xa9\nplague"),
        ("v.txt", "\ufeff<s>\r\n a \r\n\r\ncafe\u0301\t\r\na\r\nplague\r\n".encode("utf-16-le")),
        ("v.txt", "a 3\ncafé 2\nplague 1\n".encode()),
        ("v.txt", "      3 a\n      2 café\n      1 plague\n".encode()),
        ("v.csv", "word,count\na,3\ncafé,2\nplague,1\n".encode()),
        ("v.csv", "a\r\ncafé\r\nplague\r\n".encode("utf-8-sig")),
    ],
    ids=range(6),
)
def test_a_list_from_elsewhere(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    tokens = lm.train("ngram", NEWS, vocab=tmp_path / name).vocabulary.tokens
    assert tokens == ["</s>", "<unk>", "a", "café", "plague"]


def test_what_does_not_fit_a_vocabulary_is_refused(tmp_path):
    (tmp_path / "prose.txt").write_text("a\nThis is a text\n")
    for keywords, message in [
        ({"vocab": tmp_path / "prose.txt"}, "line 2 has several.*lm vocab"),
        ({"vocab": tmp_path / "none.txt"}, "no such file"),
        ({"vocab": ["<unk>"]}, "holds no tokens"),
        ({"vocab": ["zebra"]}, "no token of the text is in the vocabulary"),
        ({"vocab": ["a"], "min_count": 2}, "--min-count has no use"),
        ({"vocab": ["a", "said"], "tokens": "char"}, "'said', which is not one char"),
        ({"vocab": ["a", "New York"]}, "not one word"),
        ({"vocab": ["a"], "tokens": "bpe"}, "has no merges"),
        ({"vocab": lm.vocab(NEWS), "lower": True}, "not made with --lower"),
        ({"vocab": lm.vocab(NEWS), "tokens": "char"}, "not made with --tokens char"),
    ]:
        with pytest.raises(lm.UserError, match=message):
            lm.train("ngram", NEWS, **keywords)


def held_out_unknown(lines, **options):
    return lm.train("ngram", lines, holdout=0.2, **options).record["valid"]["unknown"]


@pytest.mark.parametrize("min_count", [1, 2, 3])
def test_a_list_from_the_same_text_does_not_know_the_held_out_words(min_count):
    lines = zipf_lines(300, types=2000)
    listed = held_out_unknown(lines, vocab=lm.vocab(lines, min_count=min_count))
    assert listed == held_out_unknown(lines, min_count=min_count) > 0


def test_a_held_out_word_stays_known_if_another_text_brought_it_in():
    lines = zipf_lines(300, types=2000)
    words = " ".join(lines).split()
    rare = [word for word in words if words.count(word) == 1]
    shared = lm.vocab(lines + [" ".join(rare)] * 9)
    assert held_out_unknown(lines, vocab=shared) < held_out_unknown(lines) / 2
    foreign = lm.vocab([" ".join(rare)], min_count=1)  # it lacks the common words
    given = load_dataset(lines, vocabulary=foreign)
    assert given.min_count == 0


def test_a_corpus_gives_only_its_training_split(monkeypatch):
    splits = {"train": "aa aa\nbb\n", "valid": "vv vv vv\n", "test": "tt tt tt\n"}
    corpus = Corpus(lambda: splits, "word", "stream", line_tokens=False, count_all_splits=True)
    monkeypatch.setitem(CORPORA, "toy", corpus)
    assert lm.vocab(Files(["toy", "toy"])).tokens[2:] == ["aa", "bb"]
    assert lm.train("ngram", "toy", tokens="bpe").vocabulary.tokens[1:3] == ["aa", "\0"]
    shared = load_dataset("toy", vocabulary=lm.vocab("toy"))
    assert shared.train.ids.tolist() == [2, 2, 0, 3, 0]  # the list's rules, and not the corpus's
