"""POST /v1/rerank and /v2/rerank. One reply has what Cohere's, Jina's and vLLM's clients each read."""

import secrets
from collections.abc import Collection
from functools import partial
from typing import Any

from logitry.api.pooling import Reranking
from logitry.contract import checks
from logitry.contract.outputs import Ranked
from logitry.service.bodies import limits, wire
from logitry.service.bodies.json_fields import Fields, Json
from logitry.service.generation import Served
from logitry.service.pooled.work import COMMON_FIELDS, PooledWork, read_truncation

_MOST_RANK_FIELDS = 64


class Rerank(PooledWork):
    known_fields = COMMON_FIELDS | {
        "query",
        "documents",
        "top_n",
        "return_documents",
        "rank_fields",
        "max_tokens_per_doc",
    }

    def __init__(self, served: Served, fields: Fields) -> None:
        super().__init__(served, fields)
        self._documents = fields.required("documents", partial(checks.listed, most=limits.MAX_PROMPTS))
        self._returns_documents = fields.flag("return_documents", True)
        keys = dict.fromkeys(fields.get("rank_fields", partial(checks.texts, most=_MOST_RANK_FIELDS)) or ["text"])
        texts = [_text_of(f"documents[{place}]", document, keys) for place, document in enumerate(self._documents)]
        document_tokens = fields.get("max_tokens_per_doc", partial(checks.integer, low=1))
        self.call = Reranking(
            served.runtime,
            fields.required("query", checks.text),
            texts,
            top_n=fields.get("top_n", partial(checks.integer, low=0)) or None,  # 0 is vLLM's word for all
            truncate=read_truncation(fields) or (document_tokens is not None and "truncate" not in fields.given),
            document_tokens=document_tokens,
        )

    def reply(self, results: list[Ranked]) -> Json:
        ranked = {"id": f"rerank-{secrets.token_hex(12)}", "results": map(self._entry, results)}
        return ranked | self._model_and_usage() | {"meta": {"tokens": {"input_tokens": self.call.num_tokens}}}

    def _entry(self, ranked: Ranked) -> Json:
        entry: Json = {"index": ranked.index, "relevance_score": ranked.probability}
        if self._returns_documents:
            document = self._documents[ranked.index]
            entry["document"] = {"text": ranked.text} | (document if isinstance(document, dict) else {})
        return entry


def _text_of(name: str, document: Any, keys: Collection[str]) -> str:
    """An object's other keys are the caller's own, and go back to it."""
    given = wire.repeatable(name, document) if isinstance(document, dict) else {"text": checks.text(name, document)}
    return "\n".join(checks.text(f"{name}.{key[:100]}", given.get(key)) for key in keys)
