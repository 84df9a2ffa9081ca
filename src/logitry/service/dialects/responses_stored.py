"""The responses that were stored: to be read, deleted, continued, or referred to item by item."""

import secrets
from collections.abc import Mapping

from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.service.bodies.errors import Refusal
from logitry.service.bodies.json_fields import Fields, Json
from logitry.service.generation import Served
from logitry.service.store import HistoryStore

_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
_PAGE_LENGTHS = {str(length): length for length in range(1, 101)}


def new_item_id(kind: str) -> str:
    return f"{_ID_PREFIXES.get(kind, 'item')}_{secrets.token_hex(12)}"


def keep(store: HistoryStore, given: list[Json], response: Json) -> bool:
    """Whether it could be stored. `given` are all the items that the model read, those of earlier responses too."""
    record = {"input": list(map(_as_listed, given)), "response": response}
    if not store.keep(f"response {response['id']}", record):
        return False
    for item in response["output"]:
        store.keep(f"item {item['id']}", response["id"])
    return True


def stored_response(served: Served, response_id: str) -> Json:
    return dict(_required(served, response_id)["response"])


def delete_response(served: Served, response_id: str) -> Json:
    if served.histories is None or not served.histories.remove(f"response {response_id}"):
        raise _not_found(served, response_id)
    return {"id": response_id, "object": "response.deleted", "deleted": True}


def input_items(served: Served, response_id: str, query: Mapping[str, str]) -> Json:
    """One page of them. `query` is the URL's."""
    asked = Fields("", dict(query), ("after", "limit", "order", "include[]")).given
    items = _required(served, response_id)["input"]
    if checks.one_of("order", asked.get("order", "desc"), ("asc", "desc")) == "desc":
        items.reverse()
    if (length := _PAGE_LENGTHS.get(asked.get("limit", "20"))) is None:
        raise checks.refusal("limit", "an integer from 1 to 100", asked["limit"])
    if "after" in asked:
        starts = {item["id"]: place + 1 for place, item in enumerate(items)}
        if asked["after"] not in starts:
            raise checks.refusal("after", "the id of one of the items", asked["after"])
        items = items[starts[asked["after"]] :]
    page = items[:length]
    first, last = (page[0]["id"], page[-1]["id"]) if page else (None, None)
    return {"object": "list", "data": page, "first_id": first, "last_id": last, "has_more": len(items) > length}


class Lookup:
    """What one request takes from the store. A response is read once, however many of its items are referred to."""

    def __init__(self, served: Served) -> None:
        self._served = served
        self._items: dict[str, Json] = {}
        self._taken: set[str] = set()

    def items_through(self, response_id: str) -> list[Json]:
        if (record := _found(self._served, f"response {response_id}")) is None:
            raise self._refusal("previous_response_id", response_id)
        return [*record["input"], *record["response"]["output"]]

    def item(self, where: str, item_id: str) -> Json:
        if item_id in self._taken:  # or a short body could stand for a prompt of any length
            raise InvalidRequest(f"{where} refers to {item_id!r} a second time", where)
        self._taken.add(item_id)
        if item_id not in self._items:
            response_id = _found(self._served, f"item {item_id}")
            if (record := _found(self._served, f"response {response_id}")) is None:
                raise self._refusal(where, item_id)
            self._items |= {item["id"]: item for item in record["response"]["output"]}
        return self._items[item_id]

    def _refusal(self, where: str, key: str) -> InvalidRequest:
        return InvalidRequest(f"{where} {_cause(self._served, key)}. Send the whole conversation as input", where)


def _found(served: Served, key: str) -> Json | None:
    return None if served.histories is None else served.histories.find(key)


def _required(served: Served, response_id: str) -> Json:
    if (record := _found(served, f"response {response_id}")) is None:
        raise _not_found(served, response_id)
    return record


def _not_found(served: Served, response_id: str) -> Refusal:
    return Refusal(404, "not_found", f"the response {_cause(served, response_id)}")


def _cause(served: Served, key: str) -> str:
    if served.histories is None:
        return f"{key[:100]!r} is not stored: that needs a server with one engine, and not replicas or a batch job"
    return f"{key[:100]!r} is not stored: it was never kept, was deleted, or has made room for later responses"


def _as_listed(item: Json) -> Json:
    """With what a client may leave out, and its types require of a listed item."""
    item_id = str(item.get("id") or new_item_id(item["type"]))
    item = item | {"id": item_id, "status": item.get("status") or "completed"}
    if item["type"] == "message" and isinstance(text := item["content"], str):
        is_output = item["role"] == "assistant"
        part = {"type": "output_text", "annotations": []} if is_output else {"type": "input_text"}
        item["content"] = [part | {"text": text}]
    elif item["type"] == "message":
        item["content"] = [{"detail": "auto"} | part if part["type"] == "input_image" else part for part in text]
    return item
