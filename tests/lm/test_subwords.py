"""Byte-pair encoding: learning it, reading with it, and taking GPT-2's."""

import json
from collections import Counter
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lm
from lm.text import BOUNDARY, Text, TextOptions, Vocabulary, bpe, hold_out, load_dataset, reading
from tests.lm.counted import quick, zipf_lines

LINES = ["the café isn't low", "the lower café", "", "  newest, widest: 12  12"] * 3
FOREIGN = "naïve 語😀 <unk> </s> <0xC3>\t_x²\n\n end \n"


@pytest.fixture(scope="module")
def model():
    return lm.train("ngram", LINES, tokens="bpe")


def slowly(counts, most, min_count):
    """The textbook's algorithm, which counts every pair again in each round."""
    words, merges = {word: list(word) for word in counts}, []
    while len(merges) < most:
        pairs = Counter()
        for word, symbols in words.items():
            for pair in pairwise(symbols):
                pairs[pair] += counts[word]
        best = min(pairs, key=lambda pair: (-pairs[pair], pair), default=None)
        if best is None or pairs[best] < min_count:
            break
        merges.append(" ".join(best))
        for symbols in words.values():
            for i in range(len(symbols)):
                if tuple(symbols[i : i + 2]) == best:
                    symbols[i : i + 2] = ["".join(best)]
    return merges


@quick
@given(
    st.dictionaries(st.text("abc", min_size=1, max_size=9), st.integers(1, 5)), st.integers(1, 3)
)
def test_the_merges_are_the_textbooks(counts, min_count):
    assert bpe.learn(counts, 12, min_count) == slowly(counts, 12, min_count)


def test_merges_apply_in_order_and_within_words():
    lines = ["low"] * 5 + ["lower"] * 2 + ["newest"] * 6 + ["widest"] * 3
    vocabulary = lm.vocab(lines, tokens="bpe", max_vocab=260)
    assert vocabulary.tokens[1:5] == ["es", "est", "lo", "low"] and len(vocabulary) == 260
    assert vocabulary.split("lowest e\nst") == ["low", "est", " ", "e", "\n", "s", "t"]


def test_no_text_is_unknown_and_all_of_it_comes_back(model):
    vocabulary = model.vocabulary
    assert "<unk>" not in vocabulary and " café" in vocabulary
    assert vocabulary.decode(vocabulary.encode(FOREIGN)) == FOREIGN
    every_ascii = "".join(map(chr, range(14, 128))) + "\0"  # one of these has the id of <unk>
    assert model.evaluate([FOREIGN, every_ascii]).unknown == 0
    assert not any(token.unknown for token in model.score(every_ascii).tokens)


def test_samples_read_as_text():
    model = lm.train(
        "ngram",
        ["le café, s'il vous plaît 😀"] * 5,
        tokens="bpe",
        max_vocab=262,
        order=6,
        unit="line",
    )
    assert model.generate(temperature=0) == "le café, s'il vous plaît 😀"
    wild = model.generate(temperature=50, count=20, seed=0)
    assert min("".join(wild).replace("\t", "")) >= " " and "\ufffd" not in "".join(wild)


def test_the_tokenizer_travels_in_a_model_file_a_list_and_an_arpa_file(tmp_path):
    model = lm.train("ngram", LINES, tokens="bpe", unit="line")
    lm.vocab(LINES, tmp_path / "vocab.txt", tokens="bpe")
    for again in [
        lm.load(model.save(tmp_path / "m.safetensors")),
        lm.load(model.to_arpa(tmp_path / "m.arpa")),
        lm.train("ngram", LINES, vocab=tmp_path / "vocab.txt", unit="line"),
    ]:
        assert again.vocabulary == model.vocabulary
        assert again.evaluate([FOREIGN]).loss == pytest.approx(model.evaluate([FOREIGN]).loss)


def own_words(count):
    """Each line has a word of its own, which becomes one token only if it is learnt from."""
    names = ["".join(chr(97 + int(digit)) for digit in f"{i:03}") for i in range(count)]
    return [f"{line} Q{name} Q{name}" for line, name in zip(zipf_lines(count), names, strict=True)]


@pytest.mark.parametrize("holdout", [None, 0.03, 0.3])
@pytest.mark.parametrize("unit", ["line", "stream"])
def test_nothing_is_learnt_from_what_is_held_out(unit, holdout):
    lines = own_words(300)
    whole = load_dataset(lines, TextOptions(tokens="bpe", unit=unit), holdout=holdout)
    data, vocabulary = hold_out(whole, holdout), whole.vocabulary
    train, held = (vocabulary.decode(text.ids).splitlines() for text in (data.train, data.valid))
    assert sorted(train + held) == sorted(lines)
    assert len(held) == pytest.approx(300 * (holdout or 0.1), rel=0.5)
    assert not any(line[-5:] in vocabulary for line in held)
    assert sum(line[-5:] in vocabulary for line in train) > 0.85 * len(train)
    assert whole.train.ids.tolist() == vocabulary.encode("\n".join(lines) + "\n").tolist()


def test_nor_does_a_shared_vocabulary_learn_from_it(tmp_path):
    paths = [tmp_path / "own.txt", tmp_path / "other.txt"]
    paths[0].write_text("\n".join(own_words(300)))
    paths[1].write_text("other words\n" * 5)
    vocabulary = lm.vocab(paths, tokens="bpe")
    held = hold_out(load_dataset(paths[0], vocabulary=vocabulary), None).valid
    assert " words" in vocabulary and len(held) > 100
    assert not any(line[-5:] in vocabulary for line in vocabulary.decode(held.ids).splitlines())
    assert lm.vocab(paths[0], tokens="bpe") == lm.train("ngram", paths[0], tokens="bpe").vocabulary


def test_a_validation_text_teaches_no_merge_and_models_of_one_text_mix():
    lines, fresh = own_words(300), ["zzz zzz zzz"] * 50
    counted = lm.train("ngram", lines, tokens="bpe", max_vocab=300, valid=fresh)
    neural = lm.train("gru", lines, tokens="bpe", max_vocab=300, dim=4, hidden=4, steps=2)
    assert "zz" not in counted.vocabulary and len(neural.vocabulary) == 300
    assert lm.mix([counted, neural], fresh).record["valid"]["unknown"] == 0


def test_a_vocabulary_too_small_for_the_bytes_is_refused():
    with pytest.raises(lm.UserError, match="at least 256"):
        lm.vocab(LINES, tokens="bpe", max_vocab=100)


def like_gpt2(**changes):
    """A tokenizer.json whose line breaks merge, and whose end of text has the last id."""
    merges = ["Ċ Ċ", "Ġ a", "Ġ Ġ", "Ġa b"]
    symbols = [
        *sorted(bpe.ALPHABET),
        *(merge.replace(" ", "") for merge in merges),
        "<|endoftext|>",
    ]
    model = {"vocab": {symbol: i for i, symbol in enumerate(symbols)}, "merges": merges}
    added = [{"id": 260, "content": "<|endoftext|>"}]
    fields = {"model": model, "added_tokens": added, "pre_tokenizer": {"type": "ByteLevel"}}
    return json.dumps(fields | changes)


def test_gpt2s_ids_keep_their_order_behind_the_boundary():
    vocabulary, theirs = Vocabulary.from_tokenizer_json(like_gpt2())
    assert theirs.tolist() == [260, *range(260)] and len(vocabulary) == 261
    ids = vocabulary.encode("! ab<|endoftext|>\n\n")
    assert theirs[ids].tolist() == [0, 259, 260, 256] and ids[2] == BOUNDARY
    assert vocabulary.decode(ids) == "! ab<|endoftext|>\n\n"
    assert Vocabulary.from_json(vocabulary.to_json()) == vocabulary
    lines = Text.from_string("!\n\n ab\n", vocabulary, "line")
    assert theirs[lines.ids].tolist() == [0, 260, 259, 260]
    with pytest.raises(lm.UserError, match="not a plain byte-level BPE"):
        Vocabulary.from_tokenizer_json(like_gpt2(normalizer={"type": "Lowercase"}))


@quick
@given(st.text("ab \n", max_size=30), st.integers(1, 6))
def test_the_size_of_a_block_changes_no_token(text, block_bytes):
    vocabulary, text = Vocabulary.from_tokenizer_json(like_gpt2())[0], f"a{text}\n"
    with mock.patch.object(reading, "BLOCK_BYTES", block_bytes):
        read = Text.from_string(text, vocabulary, "stream")
    assert read.ids.tolist() == vocabulary.encode(text).tolist()
    assert read.spelling.before(len(read))[0] == len(text)


@pytest.mark.heavy
def test_gpt2s_own_tokenizer_gives_the_librarys_ids():
    import huggingface_hub
    import tokenizers

    try:
        path = huggingface_hub.hf_hub_download("distilbert/distilgpt2", "tokenizer.json")
    except Exception as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    with open(path, encoding="utf-8") as file:
        vocabulary, theirs = Vocabulary.from_tokenizer_json(file.read())
    library = tokenizers.Tokenizer.from_file(path)
    library = library.compile() if hasattr(library, "compile") else library
    text = "\n".join(LINES) + "<|endoftext|>" + FOREIGN
    ids = Text.from_string(text, vocabulary, "stream").ids
    assert theirs[ids].tolist() == library.encode(text).ids and len(vocabulary) == 50_257
    assert np.array_equal(theirs[1:], np.arange(50_256)) and vocabulary.decode(ids) == text
