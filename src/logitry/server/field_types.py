"""The types of the requests' fields, for the OpenAPI description. What lies inside an object is its dialect's."""

import dataclasses
import functools
from typing import Any, Literal

from pydantic import TypeAdapter

from logitry.contract.params import SamplingParams
from logitry.service.bodies.json_fields import Json
from logitry.service.dialects import audio
from logitry.service.tools.declared import Mode

_CONTROLS = {field.name: field for field in dataclasses.fields(SamplingParams)}
_Objects = list[Json]
_Ids = list[int]
_Prompts = str | _Ids | list[str | _Ids]
_WITH_NO_EFFECT = {
    *("user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_options"),
    *("prompt_cache_retention", "guided_decoding_backend", "client_metadata", "image", "max_tool_calls"),
    *("storage_routing", "cache_control", "inference_geo", "speed", "user_profile_id", "workspace_id"),
}
_FIELDS_BY_TYPE: list[tuple[Any, str]] = [
    (str, "model prompt_cache_key instructions previous_response_id reasoning_effort prompt_name query language"),
    (bool, "stream echo add_special_tokens return_token_ids use_beam_search parallel_tool_calls show_schema"),
    (bool, "add_generation_prompt continue_final_message truncate return_documents use_activation"),
    (int, "max_completion_tokens max_output_tokens top_logprobs dimensions top_n max_tokens_per_doc"),
    (float, "timeout"),
    (Json, "stream_options response_format structured_outputs chat_template_kwargs reasoning text assets"),
    (Json, "thinking output_config context_management"),
    (_Objects, "messages tools questions"),
    (list[str], "include rank_fields keywords languages"),
    (list[str | int], "ids remove_ids"),
    (list[str | _Ids], "items"),
    (list[list[str]], "tags"),
    (list[str | Json], "documents"),
    (list[str] | list[list[str]], "candidates"),
    (_Ids, "tokens"),
    (_Prompts, "prompt"),
    (str | _Objects, "input system"),
    (str | list[str], "stop_sequences"),
    (str | Json | list[Any], "state"),
    (bool | str, "calibrate"),
    (Mode | Json, "tool_choice"),
    (Literal["auto", "disabled"], "truncation"),
    (Literal["float", "base64"], "encoding_format"),
    (list[Literal["segment", "word"]], "timestamp_granularities"),
    # Of these, only one value can be honoured.
    (Literal[False], "background"),
    (Literal[""], "suffix"),
    (Literal["auto"], "chunking_strategy"),
    (list[Literal["text"]], "modalities"),
    # The controls that have other forms on the wire than in the library.
    (bool | int, "logprobs"),
    (dict[str, float] | list[tuple[int, float | Literal[False]]], "logit_bias"),
    (str | Json | bool, "guided_json"),
]
_USUAL = {name: kind for kind, names in _FIELDS_BY_TYPE for name in names.split()}
_ON_ONE_ROUTE: dict[tuple[str, str], Any] = {
    ("/v1/completions", "logprobs"): int,
    ("/v1/responses", "store"): bool,
    ("/v1/messages", "tool_choice"): Json,
    ("/v1/messages/count_tokens", "tool_choice"): Json,
    ("/v1/rank", "messages"): _Objects | list[_Objects],
    ("/v1/systemone", "questions"): dict[str, Json],
    ("/v1/embeddings", "input"): _Prompts,
    ("/classify", "input"): str | list[str],
    ("/tokenize", "prompt"): str,
    **{(route, "prompt"): str for route in audio.TASKS},
    **{(route, "logprobs"): int for route in audio.TASKS},
}


def schema_of(route: str, name: str, is_required: bool) -> Json:
    """With no default, since those are each model's own."""
    kind: Any = _ON_ONE_ROUTE.get((route, name)) or _USUAL.get(name)
    if kind is None and name in _WITH_NO_EFFECT:
        return {"description": "Accepted, with no effect."}
    kind = kind or _CONTROLS[name].type
    bounds = getattr(_CONTROLS[name].metadata["check"], "keywords", {}) if name in _CONTROLS else {}
    ends = {word: bounds[end] for end, word in (("low", "minimum"), ("high", "maximum")) if end in bounds}
    return _schema(kind if is_required else kind | None) | ends


@functools.cache
def _schema(kind: Any) -> Json:
    return TypeAdapter(kind).json_schema()
