"""The tokenizer classes of transformers that keep tokenizer.json's vocabulary and replace the stages around it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, normalizers, pre_tokenizers

Settings = Mapping[str, Any]  # tokenizer_config.json


@dataclass(frozen=True)
class TokenizerClass:
    set_stages: Callable[[Tokenizer, Settings], None]
    default_tokens: Mapping[str, str]  # for the names that the model's files leave out
    is_byte_level: bool
    resets_special_tokens: bool = False  # they match as plain text, whatever their stored flags say


def _llama(tokenizer: Tokenizer, settings: Settings) -> None:
    """Only a legacy one puts a space after each special token too."""
    adds_space = settings.get("add_prefix_space") is not False
    scheme = "never" if not adds_space else "always" if settings.get("legacy") else "first"
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    tokenizer.decoder = sentencepiece_decoder(strips_space=adds_space)
    tokenizer.model.unk_token = None


def _code_llama(tokenizer: Tokenizer, settings: Settings) -> None:
    scheme = "never" if settings.get("add_prefix_space") is False else "first"
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    tokenizer.decoder = sentencepiece_decoder(strips_space=True)


def _gemma(tokenizer: Tokenizer, settings: Settings) -> None:
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = sentencepiece_decoder(strips_space=False)


def _gpt2(tokenizer: Tokenizer, settings: Settings, first_split: Any = None, use_regex: bool = True) -> None:
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=bool(settings.get("add_prefix_space")), use_regex=use_regex)
    tokenizer.pre_tokenizer = to_bytes if first_split is None else pre_tokenizers.Sequence([first_split, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.model.unk_token = None


def _gpt_neox(tokenizer: Tokenizer, settings: Settings) -> None:
    _gpt2(tokenizer, settings)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.post_processor = None


def _cohere(tokenizer: Tokenizer, settings: Settings) -> None:
    _gpt2(tokenizer, settings, pre_tokenizers.Digits(individual_digits=True))
    tokenizer.normalizer = normalizers.NFC()


def _qwen(tokenizer: Tokenizer, settings: Settings, letters: str) -> None:
    words = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{letters}]+"
    others = rf"\p{{N}}| ?[^\s{letters}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    _gpt2(tokenizer, settings, pre_tokenizers.Split(Regex(f"{words}|{others}"), "isolated"), use_regex=False)
    tokenizer.normalizer = normalizers.NFC()


def sentencepiece_decoder(strips_space: bool) -> Any:
    stages = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return decoders.Sequence([*stages, decoders.Strip(" ", left=1)] if strips_space else stages)


def _names(**texts: str) -> dict[str, str]:
    return {f"{role}_token": text for role, text in texts.items()}


_END = "<|endoftext|>"
_LLAMA_TOKENS = _names(bos="<s>", eos="</s>", unk="<unk>")
_CODE_LLAMA_TOKENS = _LLAMA_TOKENS | _names(prefix="▁<PRE>", middle="▁<MID>", suffix="▁<SUF>", eot="▁<EOT>")
_GEMMA_TOKENS = _names(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>", mask="<mask>")
_GPT2_TOKENS = _names(bos=_END, eos=_END, unk=_END)
_QWEN_TOKENS = _names(eos=_END, unk=_END, pad=_END)
_COHERE_TOKENS = _names(
    bos="<BOS_TOKEN>",
    eos="<|END_OF_TURN_TOKEN|>",
    unk="<UNK>",
    sep="<SEP>",
    pad="<PAD>",
    cls="<CLS>",
    mask="<MASK_TOKEN>",
)

_CLASSES = {
    "LlamaTokenizer": TokenizerClass(_llama, _LLAMA_TOKENS, is_byte_level=False),
    "CodeLlamaTokenizer": TokenizerClass(_code_llama, _CODE_LLAMA_TOKENS, is_byte_level=False),
    "GemmaTokenizer": TokenizerClass(_gemma, _GEMMA_TOKENS, is_byte_level=False),
    "GPT2Tokenizer": TokenizerClass(_gpt2, _GPT2_TOKENS, is_byte_level=True),
    "GPTNeoXTokenizer": TokenizerClass(_gpt_neox, _GPT2_TOKENS | _names(pad="<|padding|>"), is_byte_level=True),
    "CohereTokenizer": TokenizerClass(_cohere, _COHERE_TOKENS, is_byte_level=True),
    "Qwen2Tokenizer": TokenizerClass(
        partial(_qwen, letters=r"\p{L}"), _QWEN_TOKENS, is_byte_level=True, resets_special_tokens=True
    ),
    "Qwen3_5Tokenizer": TokenizerClass(partial(_qwen, letters=r"\p{L}\p{M}"), _QWEN_TOKENS, is_byte_level=True),
}


def _by_model_type(**model_types: str) -> dict[str, str]:
    return {model_type: name for name, listed in model_types.items() for model_type in listed.split()}


# The class of a model type whatever its files declare. TokenizersBackend takes tokenizer.json as it is.
_IMPOSED = _by_model_type(
    Qwen2Tokenizer="qwen2",
    Qwen3_5Tokenizer="qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen4_exp",
    TokenizersBackend="""
        beam bigbird_pegasus ernie4_5 ernie4_5_moe flex_olmo fuyu glm glm4 glm4_moe glm4_moe_lite got_ocr2 gpt_bigcode
        granite granitemoe granitemoehybrid granitemoeshared hyperclovax internlm3 iquestcoder jamba kimi_linear
        mimo_v2_flash minicpm3 minimax_m2 ministral ministral3 mistral mistral3 mixtral modernbert-decoder nemotron
        olmo2 olmo3 olmo_hybrid persimmon phi3 phimoe stablelm xlm-roberta-xl
    """,
)
# The class of a model type whose files declare none.
_USUAL = _by_model_type(
    GemmaTokenizer="gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text recurrent_gemma zaya",
    GPT2Tokenizer="codegen dbrx emu3 gpt2 gpt_neo gptj jais2 opt phi starcoder2",
    GPTNeoXTokenizer="falcon_mamba gpt_neox mamba mamba2 mpt olmo olmoe rwkv xlstm",
    CohereTokenizer="cohere cohere2",
    Qwen2Tokenizer="dots3_note moss_transcribe_diarize qwen2_moe qwen3 qwen3_moe qwen3_next qwen3_vl qwen3_vl_moe",
    Qwen3_5Tokenizer="qwen3_5_text qwen4 qwen4_moe qwen4_moe_text qwen4_text",
)


def tokenizer_class(model_config: Mapping[str, Any], settings: Settings) -> TokenizerClass | None:
    """The class that AutoTokenizer picks, or None where tokenizer.json stands as it is."""
    model_type = str(model_config.get("model_type"))
    declared = settings.get("tokenizer_class") or model_config.get("tokenizer_class")
    name = _IMPOSED.get(model_type) or declared or _USUAL.get(model_type)
    return _CLASSES.get(str(name).removesuffix("Fast"))
