"""What a GGUF file says of sampling, as the generation_config.json that it stands for."""

from typing import Any

from logitry.models.gguf.metadata import Metadata, listed

_PREFIX = "general.sampling."
_DRAWING = {"temp": "temperature"} | {key: key for key in ("top_k", "top_p", "min_p", "top_n_sigma", "xtc_probability")}
_RENAMED = _DRAWING | {"xtc_threshold": "xtc_threshold", "penalty_repeat": "repetition_penalty"}
_USUAL_SEQUENCE = "penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature"


def generation_config(metadata: Metadata, vocab_size: int) -> dict[str, Any]:
    """A key that transformers has no name for keeps its own. The converter drops `do_sample`, which others imply."""
    stored = {
        key.removeprefix(_PREFIX): round(value, 6) if isinstance(value, float) else value  # of float32
        for key, value in metadata.items()
        if key.startswith(_PREFIX)
    }
    numbers = {key: value for key, value in stored.items() if isinstance(value, int | float)}
    idle = _idle_keys(numbers) | ({"sequence"} if stored.get("sequence") in ("", _USUAL_SEQUENCE) else set())
    values = {_RENAMED.get(key, _PREFIX + key): value for key, value in stored.items() if key not in idle}
    if "top_k" in numbers:
        values["top_k"] = max(numbers["top_k"], 0)
    if numbers.get("temp", 1) <= 0:
        values["do_sample"] = False
    elif (numbers.keys() - idle) & {*_DRAWING, "mirostat"}:
        values["do_sample"] = True
    if suppressed := [token for token in listed(metadata, "suppress_tokens", int) if 0 <= token < vocab_size]:
        values["suppress_tokens"] = suppressed
    start = metadata.get(f"{metadata.get('general.architecture')}.decoder_start_token_id")
    return values | ({} if start is None else {"decoder_start_token_id": start})


def _idle_keys(numbers: dict[str, float]) -> set[str]:
    """Those that llama.cpp takes to switch something off, with the others that then do nothing."""
    get = numbers.get
    rules = {
        ("temp",): get("temp", 1) <= 0,
        ("top_n_sigma",): get("top_n_sigma", 1) <= 0,
        ("xtc_probability", "xtc_threshold"): get("xtc_probability", 0) <= 0 or get("xtc_threshold", 0) > 0.5,
        ("mirostat", "mirostat_tau", "mirostat_eta"): not get("mirostat"),
        ("penalty_repeat", "penalty_last_n"): get("penalty_repeat", 1) == 1 or get("penalty_last_n") == 0,
        ("penalty_last_n",): get("penalty_last_n", 0) < 0,  # the whole context, as our penalty always sees
    }
    return {key for keys, are_idle in rules.items() if are_idle for key in keys}
