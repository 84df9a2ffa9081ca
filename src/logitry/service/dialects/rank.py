"""POST /v1/rank."""

from typing import Any

from logitry.api.prompts import is_conversation
from logitry.api.ranking import Ranking
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.contract.outputs import Ranked
from logitry.service.bodies import limits, wire
from logitry.service.bodies.fields import cache_salt
from logitry.service.bodies.json_fields import Fields, Json
from logitry.service.dialects.completions import read_prompts
from logitry.service.generation import Served, Unstreamed
from logitry.text.chat.prompt import TEMPLATE_OPTIONS


class Rank(Unstreamed):
    known_fields = frozenset(
        {"prompt", "messages", "candidates", "length_penalty", "calibrate", "timeout", "user", *TEMPLATE_OPTIONS}
        | {"cache_salt", "prompt_cache_key", "adapter"}
    )

    def __init__(self, served: Served, fields: Fields) -> None:
        given = fields.given
        if ("prompt" in given) == ("messages" in given):
            raise InvalidRequest("give either prompt or messages", "prompt")
        prompts = fields.get("prompt", _plain_prompts) or fields.required("messages", _conversations)
        candidates = fields.required("candidates", checks.listed)
        pairs = sum(len(each) if isinstance(each, list) else len(prompts) for each in candidates)
        if pairs > limits.MAX_RANKED:
            message = f"the prompts have {pairs} candidates in all, and the limit is {limits.MAX_RANKED}"
            raise InvalidRequest(message, "candidates")
        template = {key: given[key] for key in TEMPLATE_OPTIONS if key in given}
        options = given.get("length_penalty", 0), given.get("calibrate", False)
        self._ranking = Ranking(served.runtime, prompts, candidates, *options, template, cache_salt(fields))
        self._model = served.model
        self._start_with(self._ranking.requests, rows=len(prompts))

    def reply(self) -> Json:
        data = (list(map(_entry, ranked)) for ranked in self._ranking.results())
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), self.usage.prompt)
        return {"object": "list", "model": self._model, "data": data, "usage": usage}


def _plain_prompts(name: str, value: Any) -> list[Any]:
    prompts = read_prompts(name, value)
    if any(map(is_conversation, prompts)):
        raise InvalidRequest("a conversation goes in messages", name)
    return prompts


def _conversations(name: str, value: Any) -> list[Any]:
    conversations = [value] if is_conversation(value) else checks.listed(name, value, limits.MAX_PROMPTS)
    if not conversations or not all(map(is_conversation, conversations)):
        raise checks.refusal(name, "a list of messages, or a list of such lists", value)
    return conversations


def _entry(ranked: Ranked) -> Json:
    scores = {name: wire.finite(getattr(ranked, name)) for name in ("logprob", "score", "probability")}
    return {"index": ranked.index, "text": ranked.text} | scores
