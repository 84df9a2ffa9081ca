"""vLLM's `structural_tag`: free text, in which a trigger starts one of several structures that hold JSON."""

import json
from typing import Any

from logitry.constraints.schema import embedded
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.service.bodies import limits
from logitry.service.bodies.json_fields import Fields, json_object

STRUCTURAL_TAG_FIELDS = ("type", "structures", "triggers")


def structural_grammar(name: str, tag: Any, closed: bool, whitespace: str | None) -> str:
    try:
        fields = Fields(name, json.loads(tag) if isinstance(tag, str) else tag, STRUCTURAL_TAG_FIELDS)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InvalidRequest(f"{name} is not JSON: {error}", name) from None
    triggers = fields.required("triggers", lambda name, value: checks.texts(name, value, limits.MAX_TOOLS))
    structures = fields.required("structures", lambda name, value: checks.listed(name, value, limits.MAX_TOOLS))
    if not structures or not all(triggers):
        raise InvalidRequest(f"{name} needs a structure, and no trigger may be empty", name)
    rules = ["TEXT: /(?s:.*)/"]
    rules += (f"lead_{place}[lazy]: TEXT {json.dumps(trigger)}" for place, trigger in enumerate(triggers))
    calls = []
    for number, given in enumerate(structures):
        where = f"{name}.structures[{number}]"
        structure = Fields(where, given, ("begin", "schema", "end"))
        begin, end = structure.required("begin", checks.text), structure.required("end", checks.text)
        # The lexer stops at the first trigger that it completes.
        completed = [(begin.find(trigger) + len(trigger), place) for place, trigger in enumerate(triggers)]
        length, place = min((each for each in completed if triggers[each[1]] in begin), default=(0, None))
        if place is None or length != len(triggers[place]):
            raise InvalidRequest(f"{where}.begin must start with one of the triggers, and hold no other", name)
        calls.append(f"lead_{place} {json.dumps(begin[length:])} value_{number} {json.dumps(end)}")
        rules.append(embedded(f"value_{number}", structure.required("schema", json_object), closed, whitespace, name))
    return "\n".join([f"start: ({' | '.join(calls)})* TEXT", *rules])
