"""SamplingParams: every control of a request, checked as far as that is possible without a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial, wraps
from typing import Any, Literal, TypeVar

from logitry.contract import checks, limits
from logitry.contract.bias import LogitBias
from logitry.contract.errors import InvalidRequest, unknown_name
from logitry.contract.items import CatalogFilter
from logitry.contract.schemas import schema_text

CONSTRAINT_FIELDS = ("guided_regex", "guided_json", "guided_grammar", "guided_choice", "guided_catalog")

_Record = TypeVar("_Record", bound=type[Any])


def _naming_unknown_fields(record: _Record) -> _Record:
    """Python's own TypeError for an unknown keyword does not say what to write instead."""
    init, known = record.__init__, frozenset(field.name for field in fields(record))

    @wraps(init)
    def checked(self: Any, **given: Any) -> None:
        for name in given:
            if name not in known:
                raise TypeError(str(unknown_name(f"field of {record.__name__}", name, known)))
        init(self, **given)

    record.__init__ = checked
    return record


@_naming_unknown_fields
@dataclass(frozen=True, kw_only=True)
class SamplingParams:
    """How to decode. `None` leaves a field at its default. docs/reference.md describes each field."""

    # Input
    decoder_prompt: str | Sequence[int] | None = None
    truncate_prompt_tokens: int | None = None
    # Length
    max_tokens: int | None = None
    min_tokens: int = 0
    stop: str | Sequence[str] = ()
    stop_token_ids: Sequence[int] = ()
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True
    # Shaping
    logit_bias: Mapping[int, float] | None = None
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    allowed_token_ids: Sequence[int] | None = None
    bad_words: Sequence[str] = ()
    no_repeat_ngram_size: int = 0
    encoder_no_repeat_ngram_size: int = 0
    # Drawing
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None
    # Several outputs
    n: int = 1
    best_of: int | None = None
    beam_width: int | None = None
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    # Constraint
    guided_regex: str | None = None
    guided_json: Any = None
    guided_grammar: str | None = None
    guided_choice: Sequence[str] | None = None
    guided_catalog: str | None = None
    catalog_filter: Mapping[str, Any] | None = None
    disable_additional_properties: bool = False
    guided_whitespace_pattern: str | None = None
    # Reporting
    logprobs: int | None = None
    prompt_logprobs: int | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not field.default:
                checked = field.default if value is None else _CHECKS[field.name](field.name, value)
                object.__setattr__(self, field.name, checked)
        _check_together(self)


def constraint_field(params: SamplingParams) -> str | None:
    return next((name for name in CONSTRAINT_FIELDS if getattr(params, name) is not None), None)


def _check_together(params: SamplingParams) -> None:
    if params.max_tokens is not None and params.min_tokens > params.max_tokens:
        raise InvalidRequest(f"min_tokens ({params.min_tokens}) exceeds max_tokens ({params.max_tokens})", "min_tokens")
    for name, rows in (("best_of", params.best_of), ("beam_width", params.beam_width)):
        if rows is not None and params.n > rows:
            raise InvalidRequest(f"n ({params.n}) may not exceed {name} ({rows})", "n")
    if params.beam_width and params.best_of not in (None, params.beam_width):
        raise InvalidRequest("under beam search, best_of must be left out or equal beam_width", "best_of")
    given = [name for name in CONSTRAINT_FIELDS if getattr(params, name) is not None]
    if len(given) > 1:
        raise InvalidRequest(f"a request takes one constraint, but this has {' and '.join(given)}", given[1])


def _phrases(name: str, value: Any, most: int) -> tuple[str, ...]:
    phrases = checks.texts(name, value, most)
    if "" in phrases:
        raise InvalidRequest(f"{name} may not hold an empty string", name)
    return phrases


def _stop_strings(name: str, value: Any) -> tuple[str, ...]:
    stops = _phrases(name, [value] if isinstance(value, str) else value, limits.MAX_STOP_STRINGS)
    if (size := sum(len(stop.encode()) for stop in stops)) > limits.MAX_STOP_BYTES:
        raise InvalidRequest(f"{name} holds {size} bytes in all, and the limit is {limits.MAX_STOP_BYTES}", name)
    return stops


def _text_or_ids(name: str, value: Any) -> str | tuple[int, ...]:
    return checks.text(name, value) if isinstance(value, str) else tuple(checks.token_ids(name, value))


def _kept_tokens(name: str, value: Any) -> int:
    if not (count := checks.integer(name, value, low=-1)):
        raise checks.refusal(name, "at least 1, or -1 for as many as fit", value)
    return count


def _not_empty(name: str, items: Sequence[Any]) -> tuple[Any, ...]:
    if not items:
        raise InvalidRequest(f"{name} may not be an empty list", name)
    return tuple(items)


_count = partial(checks.integer, low=0)
_rows = partial(checks.integer, low=1, high=limits.MAX_ROWS_PER_PROMPT)
_alternatives = partial(checks.integer, low=0, high=limits.MAX_LOGPROBS)
_additive_penalty = partial(checks.number, low=-2, high=2)

_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "decoder_prompt": _text_or_ids,
    "truncate_prompt_tokens": _kept_tokens,
    "max_tokens": _count,
    "min_tokens": _count,
    "stop": _stop_strings,
    "stop_token_ids": lambda name, value: tuple(checks.token_ids(name, value, limits.MAX_STOP_TOKEN_IDS)),
    "ignore_eos": checks.boolean,
    "include_stop_str_in_output": checks.boolean,
    "skip_special_tokens": checks.boolean,
    "logit_bias": lambda _, value: value if isinstance(value, LogitBias) else LogitBias(value),
    "repetition_penalty": partial(checks.number, low=1e-30, high=1e30),
    "frequency_penalty": _additive_penalty,
    "presence_penalty": _additive_penalty,
    "allowed_token_ids": lambda name, value: _not_empty(name, checks.token_ids(name, value)),
    "bad_words": partial(_phrases, most=limits.MAX_BAD_WORDS),
    "no_repeat_ngram_size": _count,
    "encoder_no_repeat_ngram_size": partial(checks.integer, low=0, high=limits.MAX_ENCODER_NGRAM),
    "temperature": partial(checks.number, low=0, high=1e30),
    "top_k": partial(checks.integer, low=-1),
    "top_p": partial(checks.number, low=0, high=1),
    "min_p": partial(checks.number, low=0, high=1),
    "seed": partial(checks.integer, low=-(2**63), high=2**64 - 1),
    "n": _rows,
    "best_of": _rows,
    "beam_width": _rows,
    "length_penalty": partial(checks.number, low=-limits.MAX_LENGTH_PENALTY, high=limits.MAX_LENGTH_PENALTY),
    "early_stopping": partial(checks.one_of, allowed=(False, True, "never")),
    "guided_regex": checks.text,
    "guided_json": schema_text,
    "guided_grammar": checks.text,
    "guided_choice": lambda name, value: _not_empty(name, checks.texts(name, value, limits.MAX_INLINE_CHOICES)),
    "guided_catalog": checks.text,
    "catalog_filter": lambda _, value: value if isinstance(value, CatalogFilter) else CatalogFilter(value),
    "disable_additional_properties": checks.boolean,
    "guided_whitespace_pattern": checks.text,
    "logprobs": _alternatives,
    "prompt_logprobs": _alternatives,
}
