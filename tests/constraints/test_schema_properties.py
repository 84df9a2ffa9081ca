"""Random schemas against jsonschema: every output is valid, and under the usual keywords every valid value can come."""

import itertools
import json
import random

import pytest

from logitry import InvalidRequest
from tests.constraints.schema_walks import Language, validator

KEYS = ["a", "b", "c"]
SCALARS = [None, True, False, -3, -1, 0, 1, 2, 5, 10, -0.5, 0.25, 1.5, "", "a", "b", "ab", "a1", "é\n", '"']
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = ["^a", "b$", "^[a-c]+$", r"\d", r"^\w*$", r"^\S+$", "^(a|b1)?$", r"^(?!a).", r"\ba"]
DRAFTS = ["http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2019-09/schema"]


def usual_keywords(draw, part, value):
    """Conditions on which keys are present, on constants and on ranges."""
    return {
        "type": lambda: draw.sample(TYPES, draw.choice([1, 1, 2, 4])),
        "const": lambda: draw.choice(SCALARS),
        "enum": lambda: draw.sample(SCALARS, 5),
        "minimum": lambda: draw.choice([-3, -0.5, 0, 1, 1.5]),
        "exclusiveMinimum": lambda: draw.choice([-3, -0.5, 0, 1, 1.5]),
        "maximum": lambda: draw.choice([-1, 0, 0.25, 2, 10]),
        "exclusiveMaximum": lambda: draw.choice([-1, 0, 0.25, 2, 10]),
        "minLength": lambda: draw.randrange(3),
        "maxLength": lambda: draw.randrange(3),
        "required": lambda: draw.sample(KEYS, draw.choice([1, 1, 2])),
        "properties": lambda: {key: value() for key in KEYS if draw.random() < 0.5},
        "dependentRequired": lambda: {draw.choice(KEYS): draw.sample(KEYS, 2)},
        "dependentSchemas": lambda: {draw.choice(KEYS): part()},
        "minProperties": lambda: draw.randrange(4),
        "maxProperties": lambda: draw.randrange(3),
        "not": part,
        "if": part,
        "then": part,
        "else": part,
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], lambda: [part() for _ in range(draw.choice([2, 2, 3]))]),
    }


def other_keywords(draw, part, value):
    return {
        "const": lambda: draw.choice([[], [1, "a"], {}, {"a": 1}, 1.0]),
        "multipleOf": lambda: draw.choice([2, 3, 0.5, 1]),
        "pattern": lambda: draw.choice(PATTERNS),
        "format": lambda: draw.choice(["date", "ipv4", "email", "colour"]),
        "patternProperties": lambda: {pattern: value() for pattern in draw.sample(PATTERNS, 2)},
        "propertyNames": lambda: draw.choice([{"pattern": draw.choice(PATTERNS)}, {"maxLength": 1}, {"enum": KEYS}]),
        "dependencies": lambda: {draw.choice(KEYS): draw.choice([["a"], part()])},
        "prefixItems": lambda: [value(), value()],
        "uniqueItems": lambda: True,
        **dict.fromkeys(["minItems", "maxItems", "minContains", "maxContains"], lambda: draw.randrange(4)),
        **dict.fromkeys(["additionalProperties", "unevaluatedProperties"], lambda: draw.choice([False, value()])),
        **dict.fromkeys(["items", "contains", "unevaluatedItems"], value),
    }


def random_schema(draw, depth, usual):
    def part():
        return random_schema(draw, depth - 1, usual) if depth > 0 else draw.random() < 0.8

    def value():
        return {"$ref": "#"} if not usual and draw.random() < 0.15 else part()

    makers = list(usual_keywords(draw, part, value).items())
    makers += [] if usual else other_keywords(draw, part, value).items()
    schema = {keyword: make() for keyword, make in draw.sample(makers, draw.choice([1, 2, 3]) + 2 * (depth > 1))}
    return schema | ({"then": part()} if "if" in schema else {})


def check_outputs(seed):
    draw = random.Random(seed)
    schema = random_schema(draw, 2, usual=False) | draw.choice([{}, {"type": "object"}, {"type": "array"}])
    schema |= draw.choice([{}, {}, *({"$schema": draft} for draft in DRAFTS)])
    try:
        language = Language(schema, disable_additional_properties=draw.random() < 0.5)
    except InvalidRequest:
        return 0
    texts = language.texts(draw, 12, longest=60)
    assert [text for text in texts if not validator(schema).is_valid(json.loads(text))] == [], schema
    return len(texts)


def check_usual_values(seed):
    draw = random.Random(seed)
    scalars = dict.fromkeys(KEYS, {"type": TYPES[:5]})  # noqa: RUF024
    schema = {"properties": scalars, "additionalProperties": False, "allOf": [random_schema(draw, 2, usual=True)]}
    subsets = [keys for size in range(4) for keys in itertools.combinations(KEYS, size)]
    values = SCALARS + [{key: draw.choice(SCALARS) for key in keys} for keys in subsets * 4]
    valid = list(filter(validator(schema).is_valid, values))
    try:
        language = Language(schema, disable_additional_properties=False)
    except InvalidRequest:
        language = []
    assert json.dumps([value for value in values if value in language]) == json.dumps(valid), schema
    return len(valid)


@pytest.mark.parametrize("check", [check_outputs, check_usual_values])
def test_random_schemas(check):
    assert sum(map(check, range(150))) > 800
