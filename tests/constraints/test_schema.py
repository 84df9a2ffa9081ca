import json
import socket

import pytest

from logitry.constraints.schema import checked_schema
from tests.refusals import refused


def test_a_checked_schema_keeps_its_layout_inside_a_grammar(compiled):
    schema = checked_schema(
        {"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "null"}}}, "tools"
    )
    constraint = compiled(guided_grammar=f'start: "x" body\nbody: %json {json.dumps(schema)}')
    assert constraint.match([], b"x[null, null]") is not None
    assert constraint.match([], b"x[null,  null]") is None


@pytest.mark.parametrize(
    ("schema", "saying"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"properties": {"a": {"not": {"type": "null"}}}}, '"not"'),
        ({"if": {}, "then": {}}, '"if"'),
        ({"contains": {}}, "contains"),
        ({"propertyNames": {"maxLength": 2}}, "propertyNames"),
        ({"dependentRequired": {"a": ["b"]}}, "dependentRequired"),
        ({"unevaluatedProperties": False}, "unevaluatedProperties"),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, "oneOf"),
        ({"type": "string", "format": "colour"}, "format"),
        ({"items": {"minProperties": 2}}, "minProperties"),
        ({"properties": {"const": {"enum": [[2**53 + 1]]}}}, "enum"),
        ({"minimum": 2**60}, "minimum"),
        ({"type": "text"}, "type"),
        ({"type": "integer", "minimum": 3, "maximum": 1}, "minimum"),
        ({"$ref": "#/$defs/missing"}, "missing"),
        ({"x-guidance": {"lenient": True}}, "x-guidance"),
        ({"description": "a" * 500_000}, "limit of 500000"),
    ],
)
def test_what_cannot_be_enforced_is_named(compiled, schema, saying):
    with refused("guided_json", saying):
        compiled(guided_json=schema)


@pytest.mark.parametrize(
    ("schema", "inside", "outside"),
    [
        ({"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}, -7, 2**63),
        ({"type": "integer", "maximum": 2**53 + 3}, 2**53 - 1, 2**53 + 4),
        ({"exclusiveMinimum": 0, "maximum": 0.5}, 0.001, 0),
        ({"exclusiveMinimum": 5, "exclusiveMaximum": 5.8}, 5.1, 5),
        ({"minimum": -3.5, "exclusiveMaximum": -3}, -3.25, -3),
    ],
)
def test_bounds_hold_at_their_edges(compiled, schema, inside, outside):
    constraint = compiled(guided_json=schema)
    assert constraint.match([], str(inside).encode()) is not None
    assert constraint.match([], str(outside).encode()) is None


def test_a_ref_is_never_fetched(compiled, tmp_path):
    (stored := tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for target in (f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json", stored.as_uri()):
            with refused("guided_json", target[:30]):
                compiled(guided_json={"$ref": target})
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
