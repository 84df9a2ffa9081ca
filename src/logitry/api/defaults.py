"""A model's generation_config.json, as fields of SamplingParams that mean what transformers means by it."""

from collections.abc import Callable, Mapping
from typing import Any

from logitry.api.runtime import Runtime
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.contract.params import SamplingParams

Values = dict[str, Any]

_RENAMED = {
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
    "num_return_sequences": "n",
    "num_beams": "beam_width",
    "stop_strings": "stop",
    **{key: key for key in ("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "no_repeat_ngram_size")},
    **{key: key for key in ("length_penalty", "early_stopping", "encoder_no_repeat_ngram_size", "sequence_bias")},
}
# The values at which a key does nothing, besides null and an empty list.
_NEUTRAL = {
    **dict.fromkeys(["num_beams", "num_beam_groups", "typical_p", "guidance_scale", "encoder_repetition_penalty"], 1),
    **dict.fromkeys(["min_length", "epsilon_cutoff", "eta_cutoff", "penalty_alpha", "diversity_penalty"], 0),
    **dict.fromkeys(["encoder_no_repeat_ngram_size", "do_sample", "token_healing", "renormalize_logits"], 0),
}
_ONLY_WHEN_SAMPLING = {"temperature", "typical_p", "epsilon_cutoff", "eta_cutoff", "top_h"}
_GROUPING = ("num_beam_groups", "diversity_penalty")
_ONLY_WITH_BEAMS = {"renormalize_logits", *_GROUPING}
_SUPERSEDED_BY = {"max_length": "max_new_tokens", "min_length": "min_new_tokens"}
# Keys that begin so bear on speed, on what is returned beside the tokens, or on what the loader has read.
_NO_EFFECT = (
    *("_", "transformers_version", "trust_remote_code", "bos_token_id", "eos_token_id", "pad_token_id"),
    *("decoder_start_token_id", "output_", "return_", "remove_invalid_values", "low_memory", "prefill_chunk_size"),
    *("use_cache", "cache_", "max_cache_len", "compile_config", "disable_compile", "continuous_batching_config"),
    *("is_assistant", "assistant_", "num_assistant_tokens", "prompt_lookup_num_tokens", "max_matching_ngram_size"),
    *("target_lookbehind", "speculation_type", "use_mtp"),
)
_TOP_K_WHEN_SAMPLING = 50


def model_defaults(runtime: Runtime, given: Mapping[str, Any]) -> Values:
    """A key that we cannot honour is refused, unless a `given` field takes its place."""
    config = _in_effect(runtime.generation_config)
    if given.get("max_tokens") is not None:
        config.pop("max_length", None)
    lengths = _decoder_lengths(runtime, config, given) if runtime.decoder_tokens else {}
    values: Values = {"top_k": _TOP_K_WHEN_SAMPLING} if "do_sample" in config else {"temperature": 0}
    for key, value in config.items():
        try:
            if key not in _RENAMED | _READERS:
                raise InvalidRequest("it is not supported")
            fields = _READERS[key](runtime, config) if key in _READERS else {_RENAMED[key]: value}
            SamplingParams(**fields)
        except InvalidRequest as error:
            message = f"generation_config.json has {key[:100]}, which cannot be honoured: {error}"
            raise InvalidRequest(message, key) from None
        values |= fields
    return lengths | values | ({"include_stop_str_in_output": True} if "stop" in values else {})


def with_defaults(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> SamplingParams:
    """The given fields on top. A default is lowered to a limit that one of them sets."""
    given = {name: value for name, value in given.items() if value is not None}
    values = dict(defaults)
    if "stop" in given:
        values.pop("include_stop_str_in_output", None)
    for lesser, greater in (("min_tokens", "max_tokens"), ("n", "best_of"), ("n", "beam_width")):
        if lesser in values and type(given.get(greater)) is int and given[greater] >= (lesser == "n"):
            values[lesser] = min(values[lesser], given[greater])
    return SamplingParams(**values | given)


def _in_effect(config: Mapping[str, Any]) -> Values:
    active = {
        key: value
        for key, value in config.items()
        if value not in (None, [], _NEUTRAL.get(key)) and not key.startswith(_NO_EFFECT)
    }
    idle = {key for key, stronger in _SUPERSEDED_BY.items() if stronger in active}
    idle |= set() if "do_sample" in active else _ONLY_WHEN_SAMPLING
    idle |= set() if "num_beams" in active else _ONLY_WITH_BEAMS
    return {key: value for key, value in active.items() if key not in idle}


def _decoder_lengths(runtime: Runtime, config: Values, given: Mapping[str, Any]) -> Values:
    """Takes out of an encoder-decoder's config what the model always honours, and the lengths of the decoder's whole
    sequence, which it returns as fields.
    """
    opening = runtime.inputs.decoder_prompt(SamplingParams(decoder_prompt=given.get("decoder_prompt")))
    assert opening is not None
    honoured = ["forced_bos_token_id", "forced_eos_token_id"]
    for key in honoured + (["renormalize_logits", "bad_words_ids"] if runtime.has_absent_tokens else []):
        config.pop(key, None)
    most, least = (checks.integer(key, config.pop(key, 0), low=0) for key in ("max_length", "min_length"))
    fields = {"min_tokens": max(min(least, most or least) - len(opening), 0)} if least else {}
    return fields | ({"max_tokens": max(most - len(opening), 1)} if 0 < most < runtime.max_model_len else {})


def _sampling(runtime: Runtime, config: Values) -> Values:
    if "num_beams" in config:
        raise InvalidRequest("transformers samples beams in a way of its own. Give beam_sampling for ours")
    return {}


def _groups(runtime: Runtime, config: Values) -> Values:
    """These are valid only together."""
    return {_RENAMED.get(key, key): config[key] for key in ("num_beams", *_GROUPING) if key in config}


def _total_length(runtime: Runtime, config: Values) -> Values:
    if checks.integer("max_length", config["max_length"], low=1) < runtime.max_model_len:
        raise InvalidRequest("it counts the prompt too. Give max_tokens, or make max_model_len no greater")
    return {}


def _bans(runtime: Runtime, config: Values) -> Values:
    vocabulary = runtime.tokenizer.vocabulary
    banned = set(checks.token_ids("suppress_tokens", config.get("suppress_tokens", [])))
    for word in checks.listed("bad_words_ids", config.get("bad_words_ids", [])):
        if len(tokens := checks.token_ids("bad_words_ids", word)) != 1:
            raise InvalidRequest("bad_words_ids may hold single tokens only")
        banned |= set(tokens) - set(vocabulary.eos_ids)
    return {"allowed_token_ids": [token for token in range(vocabulary.size) if token not in banned]}


_READERS: dict[str, Callable[[Runtime, Values], Values]] = {
    "do_sample": _sampling,
    **dict.fromkeys(_GROUPING, _groups),
    "max_length": _total_length,
    "suppress_tokens": _bans,
    "bad_words_ids": _bans,
}
