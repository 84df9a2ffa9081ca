"""Tokenizers that come with no tokenizer.json: as SentencePiece models, or as BART's vocabulary and merges."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

from logitry.contract.errors import LogitryError
from logitry.models.files.hub import read_json
from logitry.text.tokenizers.config import TokenizerConfig

_FAIRSEQ_TOKENS = ["<s>", "<pad>", "</s>", "<unk>"]
# A protobuf message takes later fields over earlier ones. These clear add_dummy_prefix and remove_extra_whitespaces.
_SPACES_AS_THEY_ARE = bytes.fromhex("1a0418002000")


class PieceModel:
    """SentencePiece cuts the text between the special tokens into pieces, and `table` gives each its id."""

    def __init__(self, path: Path, table: Tokenizer, adds_space: bool = True) -> None:
        self._processor = _processor(path, b"" if adds_space else _SPACES_AS_THEY_ARE)
        self._table, self._unknown = table, id_in(table, "<unk>")
        added = sorted((token.content for token in table.get_added_tokens_decoder().values()), key=len, reverse=True)
        self._added = re.compile(f"({'|'.join(map(re.escape, added))})")

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._ids(text) for text in texts]

    def _ids(self, text: str) -> list[int]:
        pieces: list[str] = []
        for index, part in enumerate(self._added.split(text)):
            pieces += [part] if index % 2 else self._processor.encode_as_pieces(part)
        return [self._unknown if token is None else token for token in map(self._table.token_to_id, pieces)]


def id_in(table: Tokenizer, piece: str) -> int:
    if (token := table.token_to_id(piece)) is None:
        raise LogitryError(f"the tokenizer's vocabulary lacks {piece!r:.100}")
    return token


def piece_files(folder: Path) -> tuple[Path, Path] | None:
    """The SentencePiece models of sources and of outputs."""
    if (folder / "source.spm").exists():
        return folder / "source.spm", folder / "target.spm"
    paths = (folder / name for name in ("sentencepiece.bpe.model", "spiece.model"))
    return next(((path, path) for path in paths if path.exists()), None)


def piece_table(path: Path, tokenizer_class: str, tags: list[str], config: TokenizerConfig) -> Tokenizer:
    """It knows the ids and the special tokens, and decodes. It cannot cut a text into pieces."""
    if tokenizer_class in ("MarianTokenizer", "M2M100Tokenizer"):
        ids = _stored_vocabulary(path.parent)
        tags = tags or [piece for piece in ids if piece.startswith(">>") and piece.endswith("<<")]
        ids |= {tag: token for token, tag in enumerate(tags, len(ids)) if tag not in ids}
    else:
        processor = _processor(path)
        pieces = processor.id_to_piece(list(range(processor.get_piece_size())))
        if tokenizer_class == "T5Tokenizer":
            tags = [f"<extra_id_{number}>" for number in reversed(range(config.settings.get("extra_ids", 100)))]
        elif tags:  # fairseq's special tokens take the place of SentencePiece's three
            pieces, tags = _FAIRSEQ_TOKENS + pieces[3:], [*tags, "<mask>"]
        else:
            raise LogitryError(f"{path.parent} has no tokenizer.json, which a {tokenizer_class!r:.100} needs")
        ids = {piece: token for token, piece in enumerate(pieces + tags)}
    table = Tokenizer(models.WordLevel(ids, "<unk>"))
    table.decoder = decoders.Sequence([decoders.Metaspace(), decoders.ByteFallback()])
    table.add_special_tokens([token for token in _FAIRSEQ_TOKENS + tags if token in ids])
    table.add_tokens([*config.added_tokens({}), *config.special_tokens()])
    return table


def byte_level_tokenizer(folder: Path, config: TokenizerConfig) -> Tokenizer:
    ids = _stored_vocabulary(folder)
    try:
        lines = (folder / "merges.txt").read_text("utf-8-sig").splitlines()
        merges = [line.partition(" ")[::2] for line in lines if line and not line.startswith("#version")]
        tokenizer = Tokenizer(models.BPE(ids, merges))
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", ids["</s>"]), ("<s>", ids["<s>"]))
    except Exception as error:  # the library raises plain ones
        raise LogitryError(f"cannot read vocab.json and merges.txt in {folder}: {error!r:.200}") from None
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(config.settings.get("add_prefix_space")))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([*_FAIRSEQ_TOKENS, AddedToken("<mask>", lstrip=True)])
    tokenizer.add_tokens([*config.added_tokens({}), *config.special_tokens()])
    return tokenizer


def _stored_vocabulary(folder: Path) -> dict[str, int]:
    ids = read_json(folder / "vocab.json")
    if not ids or any(type(token) is not int or not 0 <= token < 2**31 for token in ids.values()):
        raise LogitryError(f"{folder / 'vocab.json'} must exist, and pair each token with its id")
    return ids


def _processor(path: Path, changes: bytes = b"") -> Any:
    from sentencepiece import SentencePieceProcessor  # slow to import

    try:
        return SentencePieceProcessor(model_proto=path.read_bytes() + changes)
    except (OSError, RuntimeError, ValueError) as error:
        raise LogitryError(f"cannot read {path} as a SentencePiece model: {error}") from None
