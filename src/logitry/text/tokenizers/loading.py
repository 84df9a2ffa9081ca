"""Building the tokenizer that transformers' AutoTokenizer builds from a model's files."""

import codecs
import json
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, models

from logitry.contract.errors import LogitryError
from logitry.text.tokenizers.classes import TokenizerClass
from logitry.text.tokenizers.config import TokenizerConfig


def load_tokenizer(folder: Path) -> tuple[Tokenizer, dict[str, str]]:
    """The tokenizer and its named tokens."""
    stored, config = _read(folder / "tokenizer.json"), TokenizerConfig(folder)
    if config.tokenizer_class and not _fits(config.tokenizer_class, stored):
        config.tokenizer_class = None
    tokenizer = _around(stored, stages_of=stored)
    if config.tokenizer_class:
        _replace_stages(tokenizer, config.tokenizer_class, config.settings)
    _add_tokens(tokenizer, stored, config)
    tokenizer.encode_special_tokens = bool(config.settings.get("split_special_tokens"))
    return tokenizer, config.named_tokens()


def without_added_space(tokenizer: Tokenizer) -> Tokenizer:
    """A twin that puts no space before a text. Only the stages pass through JSON, as the vocabulary is large."""
    stages = json.loads(_around(Tokenizer(models.BPE()), stages_of=tokenizer).to_str())
    for stage in ("normalizer", "pre_tokenizer"):
        stages[stage] = _unspaced(stages[stage])
    twin = _around(tokenizer, stages_of=Tokenizer.from_str(json.dumps(stages)))
    twin.add_tokens(list(_unspaced_tokens(tokenizer)))
    twin.encode_special_tokens = tokenizer.encode_special_tokens
    return twin


def decoder_kinds(tokenizer: Tokenizer) -> list[str | None]:
    decoder = json.loads(tokenizer.decoder.__getstate__()) if tokenizer.decoder else {"type": None}
    return [stage["type"] for stage in decoder.get("decoders", [decoder])]


def _read(path: Path) -> Tokenizer:
    try:
        return Tokenizer.from_buffer(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except (OSError, ValueError) as error:
        raise LogitryError(f"cannot read {path}: {error}") from None


def _fits(tokenizer_class: TokenizerClass, stored: Tokenizer) -> bool:
    """Some models declare a class that cannot read their vocabulary, as DeepSeek's byte-level ones do with Llama's."""
    is_byte_level = "ByteLevel" in decoder_kinds(stored)
    return isinstance(stored.model, models.BPE) and is_byte_level == tokenizer_class.is_byte_level


def _around(vocabulary_of: Tokenizer, stages_of: Tokenizer) -> Tokenizer:
    """The vocabulary is shared, not copied. There is no added token, padding or truncation."""
    tokenizer = Tokenizer(vocabulary_of.model)
    for stage in ("normalizer", "pre_tokenizer", "post_processor", "decoder"):
        setattr(tokenizer, stage, getattr(stages_of, stage))
    return tokenizer


def _replace_stages(tokenizer: Tokenizer, tokenizer_class: TokenizerClass, settings: dict[str, Any]) -> None:
    bpe = tokenizer.model
    bpe.dropout, bpe.ignore_merges = None, False
    bpe.byte_fallback = bpe.fuse_unk = not tokenizer_class.is_byte_level
    tokenizer.normalizer = tokenizer.pre_tokenizer = None
    tokenizer_class.set_stages(tokenizer, settings)


def _add_tokens(tokenizer: Tokenizer, stored: Tokenizer, config: TokenizerConfig) -> None:
    added, special = config.added_tokens(stored.get_added_tokens_decoder()), config.special_tokens()
    tokens = {token.content: token for token in added}
    for token in special:
        if config.tokenizer_class and config.tokenizer_class.resets_special_tokens:
            tokens[token.content] = AddedToken(token.content, special=True)
        else:
            tokens.setdefault(token.content, token)
    tokenizer.add_tokens(list(tokens.values()))


def _unspaced_tokens(tokenizer: Tokenizer) -> Iterator[AddedToken]:
    """An added token that the normalizer gave a space cannot spell its own text, so no text may match it."""
    for index, token in sorted(tokenizer.get_added_tokens_decoder().items()):
        if not token.normalized or tokenizer.id_to_token(index) != "▁" + token.content.replace(" ", "▁"):
            yield token
        elif tokenizer.model.id_to_token(index) is None:
            yield AddedToken(uuid.uuid4().hex)  # holds its id, as ids are dealt in turn


def _unspaced(stage: Any) -> Any:
    if isinstance(stage, list):
        return [kept for part in stage if (kept := _unspaced(part)) is not None]
    if not isinstance(stage, dict):
        return stage
    if stage.get("type") in ("Prepend", "Strip", "WhitespaceSplit"):
        return None
    switched_off = {"add_prefix_space": False, "prepend_scheme": "never"}
    return {key: switched_off.get(key, _unspaced(value)) for key, value in stage.items()}
