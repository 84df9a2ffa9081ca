"""What a GGUF file's metadata says of its special tokens, its chat templates and its sampling."""

from collections.abc import Mapping
from typing import Any

from logitry.contract.errors import LogitryError

Metadata = Mapping[str, Any]

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED = range(1, 6)  # the types of tokens
_TEMPLATE = "tokenizer.chat_template"
_NAMES = {"bos": "bos", "eos": "eos", "unk": "unknown", "sep": "seperator", "pad": "padding", "mask": "mask"}  # sic
_USUAL_IDS = {"llama": {"unknown": 0, "bos": 1, "eos": 2}, "t5": {"padding": 0, "eos": 1, "unknown": 2}}
# A file seldom lists more than one end token, so llama.cpp also knows them by their texts.
_END_TEXTS = {
    *("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "</s>", "<eos>"),
    *("<end_of_turn>", "<turn|>", "<|tool_response>", "<|return|>", "<|call|>", "<｜end▁of▁sentence｜>"),
}
_SAMPLING = {"temperature": "temp", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}


def listed(metadata: Metadata, key: str, *kinds: type, fallback: list[Any] | None = None) -> list[Any]:
    """A list of the tokenizer's. With a fallback, it is as long as that."""
    items = metadata.get(f"tokenizer.ggml.{key}", fallback or [])
    is_sound = isinstance(items, list) and all(isinstance(item, kinds) for item in items[:1])  # a list has one type
    if not is_sound or (fallback and len(items) != len(fallback)):
        raise LogitryError(f"the GGUF file's tokenizer.ggml.{key} is damaged")
    return items


def typed_tokens(metadata: Metadata) -> tuple[list[str], list[int]]:
    tokens = listed(metadata, "tokens", str)
    return tokens, listed(metadata, "token_type", int, fallback=[NORMAL] * len(tokens))


def token_id(metadata: Metadata, role: str) -> int | None:
    usual = _USUAL_IDS.get(str(metadata.get("tokenizer.ggml.model")), {})
    token = metadata.get(f"tokenizer.ggml.{role}_token_id", usual.get(role))
    return token if isinstance(token, int) and token >= 0 else None


def named_tokens(metadata: Metadata) -> dict[str, str]:
    """`bos_token`, `eos_token` and the like, with their texts."""
    tokens, ids = listed(metadata, "tokens", str), {name: token_id(metadata, role) for name, role in _NAMES.items()}
    return {f"{name}_token": tokens[token] for name, token in ids.items() if token is not None and token < len(tokens)}


def end_tokens(metadata: Metadata) -> list[int]:
    tokens, types = typed_tokens(metadata)
    by_text = {text: token for token, text in enumerate(tokens) if text in _END_TEXTS and types[token] != NORMAL}
    if "<|return|>" in by_text:  # in gpt-oss, this one ends a message, and the answer goes on
        by_text.pop("<|end|>", None)
    if "<eos>" in by_text:  # in Gemma, this one is a tag of HTML
        by_text.pop("</s>", None)
    by_role = [token for role in ("eos", "eot", "eom") if (token := token_id(metadata, role)) is not None]
    return list(dict.fromkeys([*by_role, *by_text.values()]))


def chat_templates(metadata: Metadata) -> dict[str, str]:
    keys = {"default": _TEMPLATE, "tool_use": f"{_TEMPLATE}.tool_use"}
    return {name: source for name, key in keys.items() if isinstance(source := metadata.get(key), str) and source}


def generation_config(metadata: Metadata) -> dict[str, Any]:
    """What the converter kept of generation_config.json. It drops `do_sample`, which the sampling keys imply."""
    keys = _SAMPLING | {"repetition_penalty": "penalty_repeat"}
    stored = {name: metadata.get(f"general.sampling.{key}") for name, key in keys.items()}
    values = {name: round(value, 6) for name, value in stored.items() if isinstance(value, int | float)}  # of float32
    start = metadata.get(f"{metadata.get('general.architecture')}.decoder_start_token_id")
    values |= {} if start is None else {"decoder_start_token_id": start}
    return values | ({"do_sample": True} if values.keys() & _SAMPLING.keys() else {})
