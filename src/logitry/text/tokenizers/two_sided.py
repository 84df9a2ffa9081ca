"""The tokenizer of an encoder-decoder model, whose sources and outputs may be cut into tokens in different ways."""

import re
from collections.abc import Sequence
from pathlib import Path

import tokenizers
from tokenizers import models, pre_tokenizers

from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.models import Checkpoint
from logitry.models.encoder_decoder import DecoderTokens
from logitry.models.files.hub import read_json
from logitry.text.tokenizers.config import TokenizerConfig
from logitry.text.tokenizers.language_tags import Languages, languages
from logitry.text.tokenizers.loading import load_tokenizer
from logitry.text.tokenizers.tokenizer import Tokenizer
from logitry.text.tokenizers.vocabulary_files import PieceModel, byte_level_tokenizer, id_in, piece_files, piece_table

# The class of a model type whose files declare none.
_USUAL = {"t5": "T5", "mt5": "T5", "mbart": "MBart", "marian": "Marian", "m2m_100": "M2M100"}


class TwoSidedTokenizer(Tokenizer):
    def __init__(self, checkpoint: Checkpoint, decoder_tokens: DecoderTokens) -> None:
        self.decoder_tokens = decoder_tokens
        self._languages: Languages | None = None
        self._sources: PieceModel | None = None  # these three where there are SentencePiece files
        self._outputs: PieceModel | None = None
        self._spellings: PieceModel | None = None
        super().__init__(checkpoint)
        if self._loaded is not None:
            first = self.encode_output("a", "prompt")[:1]
            self.opening_space = " " if first and self.vocabulary.pieces[first[0]].startswith(b" ") else ""

    def _load(self, folder: Path, is_dummy: bool) -> tuple[tokenizers.Tokenizer, dict[str, str]] | None:
        config, model_config = TokenizerConfig(folder), read_json(folder / "config.json")
        declared = config.settings.get("tokenizer_class") or model_config.get("tokenizer_class")
        name = str(declared or f"{_USUAL.get(str(model_config.get('model_type')))}Tokenizer").removesuffix("Fast")
        self._languages = languages(name, config.settings)
        if (folder / "tokenizer.json").exists():
            loaded, _ = load_tokenizer(folder)
            if name in ("T5Tokenizer", "MBartTokenizer") and isinstance(loaded.model, models.Unigram):
                loaded.pre_tokenizer = pre_tokenizers.Sequence(
                    [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
                )
        elif files := piece_files(folder):
            if config.settings.get("separate_vocabs"):
                raise LogitryError("tokenizer_config.json sets separate_vocabs, which is not implemented")
            loaded = piece_table(files[0], name, self._languages.in_order if self._languages else [], config)
            self._sources, self._outputs = (PieceModel(path, loaded) for path in files)
            self._spellings = PieceModel(files[1], loaded, adds_space=False)
        elif (folder / "merges.txt").exists():
            loaded = byte_level_tokenizer(folder, config)
        else:
            return super()._load(folder, is_dummy)
        return loaded, {"eos_token": "</s>"} | config.named_tokens()

    def encode(self, text: str, add_special_tokens: bool = True, param: str = "prompt") -> list[int]:
        """A language tag at the start of the text takes the place of the default one."""
        loaded = self.require(param)
        if self._languages and add_special_tokens:
            found = re.match(rf"({self._languages.pattern})\s*", text)
            is_tagged = found is not None and loaded.token_to_id(found[1]) is not None
            tag, text = (found[1], text[found.end() :]) if found and is_tagged else (self._languages.default, text)
            ids, tag_id = [*self.encode(text, False), id_in(loaded, "</s>")], id_in(loaded, tag)
            return [*ids, tag_id] if self._languages.tag_is_last else [tag_id, *ids]
        if self._sources is None:
            return super().encode(text, add_special_tokens, param)
        return self._sources.encode([text])[0] + ([id_in(loaded, "</s>")] if add_special_tokens else [])

    def encode_output(self, text: str, param: str) -> list[int]:
        """As an output that begins with the text would have it."""
        return self._outputs.encode([text])[0] if self._outputs else self.encode(text, False, param)

    def spell(self, texts: Sequence[str], param: str) -> list[list[int]]:
        return self._spellings.encode(texts) if self._spellings else super().spell(texts, param)

    def spell_whole(self, texts: Sequence[str], param: str) -> list[list[int]]:
        """These vocabularies lack characters, and turn others into spaces or plainer ones."""
        wanted = [text and self.opening_space + text for text in texts]
        spelled, vocabulary = self.spell(wanted, param), self.vocabulary
        for text, tokens in zip(wanted, spelled, strict=True):
            if b"".join(vocabulary.pieces[token] for token in tokens if token < vocabulary.size) != text.encode():
                raise InvalidRequest(
                    f"{param} has {text.lstrip()!r:.100}, which this model's tokens cannot spell", param
                )
        return spelled

    def closing_length(self, ids: list[int]) -> int:
        """How many of these last tokens close a source: an EOS token, and any language tag after it."""
        eos_ids = self.vocabulary.eos_ids
        if self._languages and self._languages.tag_is_last and set(ids[-2:-1]).intersection(eos_ids):
            return 2
        return int(ids[-1] in eos_ids)
