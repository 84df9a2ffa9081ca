"""A tiny Llama checkpoint as GGUF, written by the `gguf` package as llama.cpp's converter lays it out."""

import itertools
import json
from pathlib import Path

import gguf
from safetensors.numpy import load_file


def vocabulary_keys(folder):
    stored, settings = (json.loads(Path(folder, f"tokenizer{end}.json").read_bytes()) for end in ("", "_config"))
    tokens, special = list(stored["model"]["vocab"]), {token["id"] for token in stored["added_tokens"]}
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [3 if token in special else 1 for token in range(len(tokens))],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in stored["model"]["merges"]],
        "tokenizer.ggml.eos_token_id": tokens.index(settings["eos_token"]),
        "tokenizer.chat_template": settings["chat_template"],
    }


def write_gguf(folder, path, keys=None, tensors=None, *, architecture="llama", stored_type="F32", split_every=0):
    """`keys` and `tensors` are added or replaced, and None leaves one out. Matrices take a list of types in turn."""
    config = json.loads(Path(folder, "config.json").read_bytes())
    own = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": config["head_dim"],
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
    }
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=split_every)
    for key, value in (
        {f"{architecture}.{key}": own[key] for key in own} | vocabulary_keys(folder) | (keys or {})
    ).items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    types = itertools.cycle([stored_type] if isinstance(stored_type, str) else stored_type)
    for name, values in (_tensors(folder, config) | (tensors or {})).items():
        if values is not None:
            kind = gguf.GGMLQuantizationType[next(types) if values.ndim > 1 else "F32"]
            writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(path)


def _tensors(folder, config):
    names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"]), {}
    for name, values in load_file(Path(folder, "model.safetensors")).items():
        if "q_proj" in name or "k_proj" in name:
            halves = values.reshape(-1, 2, config["head_dim"] // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        tensors[names.get_name(name, try_suffixes=[".weight", ".bias"])] = values
    return tensors
