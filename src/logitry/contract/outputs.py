"""What a request returns."""

from dataclasses import dataclass
from typing import Literal

FinishReason = Literal["stop", "length", "error"]


@dataclass(frozen=True, slots=True)
class Logprob:
    """A token's log-probability under the model, before any control. The likeliest token has rank 1."""

    logprob: float
    rank: int
    decoded_token: str


TokenLogprobs = dict[int, Logprob]  # the actual token first, then the alternatives by rank


@dataclass(slots=True, kw_only=True)
class CompletionOutput:
    index: int
    text: str
    token_ids: list[int]
    logprobs: list[TokenLogprobs] | None = None
    cumulative_logprob: float | None = None
    score: float | None = None
    item_index: int | None = None
    finish_reason: FinishReason
    stop_reason: str | int | None = None


@dataclass(slots=True, kw_only=True)
class RequestOutput:
    prompt_token_ids: list[int]
    prompt_logprobs: list[TokenLogprobs | None] | None
    num_cached_tokens: int
    outputs: list[CompletionOutput]


@dataclass(slots=True)
class Delta:
    """The next piece of output `index`. Its last piece has a `finish_reason`."""

    index: int
    text: str
    token_ids: list[int]
    logprobs: list[TokenLogprobs] | None = None
    finish_reason: FinishReason | None = None
    stop_reason: str | int | None = None
