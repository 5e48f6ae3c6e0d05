"""`lm import`: GPT-2, as the transformers library saves it, becomes our `transformer`.

Only JSON and safetensors are read. A pickle, such as pytorch_model.bin, could run any code.
"""

import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

import minigrad as mg
from lm.display import without_widgets
from lm.errors import UserError
from lm.models.base import Arrays, ModelFile
from lm.models.base.memory import check_memory
from lm.models.base.model_file import with_prefix
from lm.models.transformer import Transformer, TransformerOptions
from lm.outputs import check_output
from lm.text import FilePath, Vocabulary

END_OF_TEXT = "<|endoftext|>"
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
TOKENIZER_FILES = ["tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json"]
WEIGHT_FILES = ["model.safetensors", "model-*-of-*.safetensors"]

# All but the last are the tanh form of GELU.
ACTIVATIONS = {"gelu_new": "gelu", "gelu_fast": "gelu", "gelu_pytorch_tanh": "gelu", "relu": "relu"}
# Settings that our transformer has no option for, with GPT-2's values.
FIXED = {
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
}
# Our name for each parameter of a block, and theirs. Both store a matrix as (inputs, outputs).
IN_A_BLOCK = {
    "norms.0.gain": "ln_1.weight",
    "norms.0.b": "ln_1.bias",
    "norms.1.gain": "ln_2.weight",
    "norms.1.b": "ln_2.bias",
    "attend.W_a": "attn.c_proj.weight",
    "attend.b_a": "attn.c_proj.bias",
    "up.W": "mlp.c_fc.weight",
    "up.b": "mlp.c_fc.bias",
    "down.W": "mlp.c_proj.weight",
    "down.b": "mlp.c_proj.bias",
}


def import_model(
    source: FilePath, output: FilePath | None = None, force: bool = False
) -> Transformer:
    """A GPT-2 from a folder, or by its name on the Hugging Face hub. `output` saves it."""
    folder = Path(source).expanduser()
    local = folder.is_dir()
    if output is not None:
        check_output(output, inputs=folder.iterdir() if local else (), force=force)
    if not local:
        folder = _download(source, ["config.json"])
    try:
        config = json.loads(_text(folder / "config.json"))
        options = _options(config)  # a model that we can't use is refused before it is downloaded
        if not local:
            folder = _download(source, TOKENIZER_FILES + WEIGHT_FILES)
        vocabulary, ids = _vocabulary(folder, config)
        arrays = _renamed(_weights(folder), options, ids)
        tokens, record = json.loads(vocabulary.to_json()), {"imported": os.fspath(source)}
        file = ModelFile(
            Transformer.name, None, "stream", options.to_dict(), tokens, record, [], arrays
        )
        model = Transformer.from_file(file)
    except UserError as error:
        raise UserError(f"cannot import {source}: {error}") from error
    except KeyError as error:
        raise UserError(f"cannot import {source}: it lacks {error}") from error
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise UserError(
            f"cannot import {source}: its files are damaged, or don't agree ({error})"
        ) from error
    if output is not None:
        model.save(output, force=True)
    return model


def _download(name: FilePath, patterns: list[str]) -> Path:
    """The folder in the hub's cache that holds these files of a model."""
    if not (isinstance(name, str) and HUB_NAME.fullmatch(name)) or os.path.exists(name):
        raise UserError(
            f"cannot import {name}: give the folder that holds config.json, or a name on the hub, "
            "such as openai-community/gpt2"
        )
    try:
        import huggingface_hub
    except ImportError:
        raise UserError(
            f'{name} is no folder. Downloading it needs: pip install "minigrad-lm[hub]"'
        ) from None
    try:
        with without_widgets():
            return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # the classes depend on the library's version, and its HTTP client
        reason = " ".join(str(error).split())
        raise UserError(f"{name} is no folder, and the hub did not give it: {reason}") from error


def _text(path: Path) -> str:
    if not path.is_file():
        raise UserError(f"it has no {path.name}")
    return path.read_text("utf-8-sig")


def _options(config: dict[str, Any]) -> TransformerOptions:
    if (kind := config.get("model_type")) != "gpt2":
        raise UserError(f"its model_type is {kind!r}, and only 'gpt2' can be imported")
    activation = config.get("activation_function", "gelu_new")
    unusual = [name for name, value in FIXED.items() if config.get(name, value) != value]
    for name in unusual + ["activation_function"] * (activation not in ACTIVATIONS):
        raise UserError(f"our transformer cannot have its {name}, {config[name]!r}")
    return TransformerOptions(
        dim=config["n_embd"],
        layers=config["n_layer"],
        heads=config["n_head"],
        hidden=config.get("n_inner"),
        span=config["n_positions"],
        tie=config.get("tie_word_embeddings", True),
        positions="learned",
        activation=ACTIVATIONS[activation],
        attention_bias=True,
    )


def _vocabulary(folder: Path, config: dict[str, Any]) -> tuple[Vocabulary, np.ndarray]:
    """Our vocabulary, and their id for each of our tokens."""
    if (folder / "tokenizer.json").exists():
        tokenizer = json.loads(_text(folder / "tokenizer.json"))
    elif (folder / "vocab.json").exists():
        tokenizer = _older_tokenizer(folder)
    else:
        raise UserError("it has no tokenizer.json. Save the tokenizer into the same folder")
    special = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    boundary = special.get(config.get("bos_token_id"), END_OF_TEXT)
    return Vocabulary.from_tokenizer_json(json.dumps(tokenizer), boundary)


def _older_tokenizer(folder: Path) -> dict[str, Any]:
    """What tokenizer.json would hold, from the separate files that came before it."""
    ids, added = json.loads(_text(folder / "vocab.json")), folder / "added_tokens.json"
    special = {token: i for token, i in ids.items() if token == END_OF_TEXT}
    special |= json.loads(_text(added)) if added.exists() else {}
    lines = _text(folder / "merges.txt").splitlines()
    merges = [line for line in lines if line and not line.startswith("#version")]
    return {
        "added_tokens": [{"id": i, "content": token} for token, i in special.items()],
        "pre_tokenizer": {"type": "ByteLevel"},
        "model": {"vocab": ids, "merges": merges},
    }


def _weights(folder: Path) -> Arrays:
    paths = [path for pattern in WEIGHT_FILES for path in folder.glob(pattern)]
    if not paths:
        raise UserError(
            "it has no model.safetensors, and a pickle such as pytorch_model.bin is never opened. "
            "If you trust it, load it with transformers and call save_pretrained"
        )
    check_memory(4 * sum(path.stat().st_size for path in paths), "it", "Use a larger machine")
    return {
        name.removeprefix("transformer."): values.array
        for path in paths
        for name, values in mg.load(path, "cpu").items()
    }


def _renamed(theirs: Arrays, options: Any, ids: np.ndarray) -> Arrays:
    """Their arrays under our names, with the tokens in our order."""
    ours = {"M": theirs["wte.weight"][ids], "P": theirs["wpe.weight"], "b": np.zeros(len(ids))}
    ours |= {"norm.gain": theirs["ln_f.weight"], "norm.b": theirs["ln_f.bias"]}
    if not options.tie:
        ours["W_o"] = theirs["lm_head.weight"][ids].T
    for i in range(options.layers):
        block = {name: theirs[f"h.{i}.{their}"] for name, their in IN_A_BLOCK.items()}
        # They keep the queries', keys' and values' weights side by side.
        W_q, W_k, W_v = np.split(theirs[f"h.{i}.attn.c_attn.weight"], 3, axis=1)
        b_q, _, b_v = np.split(theirs[f"h.{i}.attn.c_attn.bias"], 3)
        attention = {"W_q": W_q, "W_k": W_k, "W_v": W_v, "b_q": b_q, "b_v": b_v}
        ours |= with_prefix(f"layers.{i}.", block | with_prefix("attend.", attention))
    return ours
