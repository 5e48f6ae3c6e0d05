"""`lm import`, against GPT-2 written out in NumPy and against the transformers library."""

import json
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import lm
from lm.cli import main
from lm.models.base import compilation
from lm.text import Text, bpe

MERGES = ["t h", "th e", "Ġ the", "a t", "Ċ Ċ"]
THEIR_IDS = {s: i for i, s in enumerate([*bpe.symbols_of(MERGES), "<|endoftext|>"])}
END, D, HEADS, LAYERS, CONTEXT = len(THEIR_IDS) - 1, 8, 2, 2, 6
CONFIG = {"model_type": "gpt2", "n_embd": D, "n_head": HEADS, "n_layer": LAYERS}
CONFIG |= {"n_positions": CONTEXT, "bos_token_id": END}
TEXT = "the cat\n\nsat at the mat\n"
TOKENS = "the Ġ c at Ċ Ċ s at Ġ at Ġthe Ġ m at Ċ".split()  # noqa: SIM905


def random_weights():
    shapes = {
        "wte.weight": (END + 1, D),
        "wpe.weight": (CONTEXT, D),
        "lm_head.weight": (END + 1, D),
    }
    layers = {"ln_1": (D,), "ln_2": (D,), "attn.c_attn": (D, 3 * D), "attn.c_proj": (D, D)}
    layers |= {"mlp.c_fc": (D, 4 * D), "mlp.c_proj": (4 * D, D)}
    named = {f"h.{i}.{name}": shape for i in range(LAYERS) for name, shape in layers.items()}
    for name, shape in (named | {"ln_f": (D,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.5, shape).astype(np.float16) for name, shape in shapes.items()}


WEIGHTS = random_weights()


def reference(ids, head="wte.weight"):
    """The log-probabilities after the last of the ids."""
    w = {name: array.astype(np.float64) for name, array in WEIGHTS.items()}

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][ids] + w["wpe.weight"][: len(ids)]
    for h in (f"h.{i}" for i in range(LAYERS)):
        qkv = np.hsplit(linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn"), 3 * HEADS)
        heads = []
        for q, k, v in (qkv[i::HEADS] for i in range(HEADS)):
            weights = np.tril(np.exp(q @ k.T / np.sqrt(D // HEADS)))
            heads.append(weights / weights.sum(-1, keepdims=True) @ v)
        x = x + linear(np.hstack(heads), f"{h}.attn.c_proj")
        u = linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
        u = u * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3))) / 2
        x = x + linear(u, f"{h}.mlp.c_proj")
    logits = w[head] @ norm(x, "ln_f")[-1]
    return logits - np.log(np.exp(logits).sum())


def in_windows(tokens, **keywords):
    ids, start, scores = [END, *map(THEIR_IDS.get, tokens)], 0, []
    for t in range(1, len(ids)):
        start += CONTEXT // 2 * (t - start > CONTEXT)
        scores.append(reference(ids[start:t], **keywords)[ids[t]])
    return scores


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    (folder := tmp_path / "tiny").mkdir()
    tokenizer = {
        "added_tokens": [{"id": END, "content": "<|endoftext|>"}],
        "pre_tokenizer": {"type": "ByteLevel"},
        "model": {"vocab": THEIR_IDS, "merges": MERGES},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(CONFIG))
    save_file({f"transformer.{k}": v for k, v in WEIGHTS.items()}, folder / "model.safetensors")
    return folder


def scores(model, text=TEXT, unit="stream"):
    return model.log_probs(Text.from_string(text, model.vocabulary, unit))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_text_longer_than_the_context_scores_as_gpt2_does(folder, compiled, monkeypatch):
    assert main(["import", "tiny"]) == 0
    model = lm.load("tiny.safetensors")
    if compiled:
        monkeypatch.setattr(compilation, "COMPILING", (0, 0))
    np.testing.assert_allclose(scores(model), in_windows(TOKENS), atol=1e-4)
    assert model.prob("at", TEXT[:-3]) == pytest.approx(np.exp(in_windows(TOKENS)[-2]), rel=1e-3)
    assert not any(f.report().reason for f in model.compilation.functions.values())


def test_each_line_is_read_afresh(folder):
    lines = [["the", "<|endoftext|>"], [*TOKENS[6:-1], "<|endoftext|>"], ["at", "<|endoftext|>"]]
    found = scores(lm.import_model(folder), ["the", "sat at the mat", "at"], "line")
    np.testing.assert_allclose(found, np.concatenate([*map(in_windows, lines)]), atol=1e-4)


def test_greedy_decoding_goes_on_past_the_context(folder):
    (found,) = lm.import_model(folder).beam_search("the", beam=1, length=3 * CONTEXT)
    ids, start, total = [END, THEIR_IDS["the"]], 0, 0
    for _ in range(3 * CONTEXT):
        start += CONTEXT // 2 * (len(ids) - start > CONTEXT)
        log_probs = reference(ids[start:])
        ids, total = [*ids, log_probs.argmax()], total + log_probs.max()
    assert found.log_prob == pytest.approx(total, abs=1e-3)


def test_older_tokenizer_files_shards_and_an_untied_output(folder):
    for name in ("tokenizer.json", "model.safetensors"):
        (folder / name).unlink()
    (folder / "vocab.json").write_text(json.dumps(THEIR_IDS))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *MERGES, ""]), "utf-8")
    (folder / "config.json").write_text(json.dumps(CONFIG | {"tie_word_embeddings": False}))
    for i in range(2):
        save_file(dict(list(WEIGHTS.items())[i::2]), folder / f"model-0{i}-of-02.safetensors")
    expected = in_windows(TOKENS, head="lm_head.weight")
    np.testing.assert_allclose(scores(lm.import_model(folder)), expected, atol=1e-4)


def test_it_is_an_ordinary_model(folder):
    (folder.parent / "text").write_text(TEXT * 20)
    for command in [
        "import tiny -o a",
        "train transformer text --init a --steps 20 --lr 0.02 --freeze layers.0 --holdout 0 -o b",
        "train ngram text --vocab a -o c",
        "mix a b c --weights 0.2,0.4,0.4 -o d",
        "compare a b d --on text",
        "sample d --length 9",
        "audit b text --length 9",
        "graph a the -o a.dot",
        "plot attention a the -o a.png",
    ]:
        assert main(command.split()) == 0, command
    assert lm.load("b").evaluate("text").loss < lm.load("a").evaluate("text").loss - 1
    assert not lm.load("a").evaluate("text").training_data
    assert "the" not in lm.load("c").generate(length=50, seed=0, ban="the").split()


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", "{", "damaged"),
        ("config.json", CONFIG | {"model_type": "llama"}, "only 'gpt2'"),
        ("config.json", CONFIG | {"activation_function": "gelu"}, "activation_function"),
        ("config.json", CONFIG | {"layer_norm_epsilon": 1e-6}, "layer_norm_epsilon"),
        ("config.json", CONFIG | {"n_layer": 3}, "lacks 'h.2"),
        ("config.json", CONFIG | {"n_positions": 9}, "don't agree"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("model.safetensors", None, "a pickle such as pytorch_model.bin is never opened"),
        ("model.safetensors", "version https://git-lfs", "not a safetensors file"),
    ],
)
def test_what_cannot_be_imported_is_refused(folder, name, contents, message):
    (folder / name).unlink()
    if contents:
        (folder / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
    with pytest.raises(lm.UserError, match=message):
        lm.import_model(folder, "out")
    assert not (folder.parent / "out").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tiny -o tiny/model.safetensors --force", "is an input"),
        ("tiny/model.safetensors", "give the folder"),
        ("./tinny", "give the folder"),
        ("someone/gpt2", "minigrad-lm[hub]"),
    ],
)
def test_a_bad_source_or_output(folder, command, message, capsys):
    assert main(["import", *command.split()]) == 1 and message in capsys.readouterr().err


@pytest.mark.heavy
def test_distilgpt2_gives_what_transformers_does():
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    name = "distilbert/distilgpt2"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        theirs = transformers.AutoModelForCausalLM.from_pretrained(name, use_safetensors=True)
    except OSError:
        pytest.skip("the hub cannot be reached")
    text = "".join(f"Line {i}: the café's 語 isn't  far,\t😀 <unk>.\n\n" for i in range(50))
    ids = torch.tensor([tokenizer.bos_token_id, *tokenizer(text).input_ids])
    assert 1025 < len(ids) < 1536

    def window(ids):
        with torch.no_grad():
            log_probs = theirs.eval()(ids[None, :-1]).logits[0].log_softmax(-1)
        return log_probs[range(len(ids) - 1), ids[1:]].numpy()

    expected = np.concatenate([window(ids[:1025]), window(ids[512:])[512:]])
    model = lm.import_model(name)
    np.testing.assert_allclose(scores(model, text), expected, atol=1e-3, rtol=0)
    start = torch.tensor([[tokenizer.bos_token_id, *tokenizer("The answer").input_ids]])
    greedy = tokenizer.decode(theirs.generate(start, max_new_tokens=12, do_sample=False)[0, 1:])
    assert model.generate("The answer", length=12, temperature=0) == greedy
