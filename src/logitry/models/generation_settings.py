"""A checkpoint's settings for generating: those of generation_config.json, or else of config.json."""

from collections.abc import Mapping
from typing import Any

# transformers' defaults, all of which its older releases wrote into config.json.
_DEFAULTS = {
    **dict.fromkeys(["do_sample", "early_stopping"], False),
    **dict.fromkeys(["min_length", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "diversity_penalty"], 0),
    **dict.fromkeys(["temperature", "top_p", "typical_p", "repetition_penalty", "length_penalty"], 1),
    **dict.fromkeys(["num_beams", "num_beam_groups", "num_return_sequences", "encoder_repetition_penalty"], 1),
    **dict.fromkeys(["epsilon_cutoff", "eta_cutoff"], 0),
    "top_k": 50,
    "max_length": 20,
}
_IN_EVERY_RELEASE = {"do_sample", "temperature", "top_k", "top_p", "num_beams"}
_OPENING_TOKENS = ("decoder_start_token_id", "bos_token_id")
GENERATION_KEYS = (
    *(*_DEFAULTS, *_OPENING_TOKENS, "eos_token_id", "pad_token_id", "forced_bos_token_id", "forced_eos_token_id"),
    *("max_new_tokens", "min_new_tokens", "min_p", "penalty_alpha", "stop_strings"),
    *("bad_words_ids", "sequence_bias", "suppress_tokens", "begin_suppress_tokens", "renormalize_logits"),
    "exponential_decay_length_penalty",
)


def generation_settings(config: Mapping[str, Any], generation_config: Mapping[str, Any]) -> dict[str, Any]:
    text = config.get("text_config")
    older = (_chosen(text) if isinstance(text, Mapping) else {}) | _chosen(config)
    newer = {key: value for key, value in generation_config.items() if value is not None}
    return {key: older[key] for key in _OPENING_TOKENS if key in older} | newer if newer else older


def _chosen(config: Mapping[str, Any]) -> dict[str, Any]:
    """Where every default is spelled out, a default is not the author's choice."""
    unchosen = _DEFAULTS if config.keys() >= _IN_EVERY_RELEASE else {}
    return {key: config[key] for key in GENERATION_KEYS if config.get(key) not in (None, unchosen.get(key))}
