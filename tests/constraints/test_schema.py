import itertools
import json
import random
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logitry import InvalidRequest
from logitry.constraints.schema import embedded
from tests.constraints.schema_walks import Language, validator
from tests.refusals import refused

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
LABELS = [f"label {number}" for number in range(64)]


def record(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


def unique(items, **keywords):
    return {"type": "array", "items": items, "uniqueItems": True, **keywords}


def tagged(kind, **properties):
    return {"type": "object", "properties": {"kind": {"const": kind}, **properties}}


# Each schema admits those of its values that jsonschema finds valid.
EXACT = {
    "labels": (unique({"enum": LABELS}), [[], LABELS[::-1], LABELS[:3], [*LABELS[:3], LABELS[1]]]),
    "two or three": (
        unique({"type": "integer", "minimum": 1, "maximum": 4}, minItems=2, maxItems=3),
        [list(items) for size in range(5) for items in itertools.product([1, 2, 4], repeat=size)],
    ),
    "tags": (unique(STRING, minItems=2), [["red", "green", "blue"], ["red"], ["red", "red"], ["", "a"]]),
    "set of integers": (unique(INTEGER), [[3, 1, 2], [100, 200, 1000], [11, 12, -13], [7, 7], [10, 5, 10]]),
    "set of records": (unique(record(id=INTEGER)), [[{"id": 1}, {"id": 2}, {}], [{"id": 1}, {"id": 1}], [{}, {}]]),
    "set of pairs": (unique({"type": "array", "items": INTEGER}), [[[1, 2], [2, 1], []], [[1, 2], [1, 2]]]),
    "contains": (
        {"items": INTEGER, "contains": {"minimum": 5}, "minContains": 2, "maxContains": 3},
        [list(items) for size in range(6) for items in itertools.product([1, 7], repeat=size)],
    ),
    "tuple": (DRAFT_4 | {"items": [STRING, INTEGER], "additionalItems": False}, [["a", 1], [1], ["a", 1, 2], []]),
    "names": ({"propertyNames": {"pattern": "^[a-z]+$"}}, [{"tea": 2, "a": 1}, {"Tea": 2}, {"": 1}]),
    "overlapping patterns": (
        {"patternProperties": {"^a": INTEGER, "z$": {"minimum": 3}}, "additionalProperties": STRING},
        [{key: value} for key in ("a", "az", "z", "m") for value in (1, 4, "x")],
    ),
    "several keys": ({"minProperties": 2, "maxProperties": 3}, [dict.fromkeys("abcd"[:n], 1) for n in range(5)]),
    "not a constant": ({"type": "string", "not": {"enum": ["none", "a"]}}, ["none", "nonesuch", "non", "", "a"]),
    "not an integer": ({"oneOf": [{"type": "number"}, INTEGER]}, [1, 1.0, 1.5, -0.25]),
    "not a multiple": ({"type": "integer", "not": {"multipleOf": 3}}, list(range(-7, 8))),
    "multiples": ({"allOf": [{"multipleOf": 4}, {"multipleOf": 6}], "minimum": -12}, list(range(-25, 25))),
    "large multiples": ({"type": "integer", "multipleOf": 2**20, "minimum": 1}, [0, 2**20, 2**25, 2**20 + 1]),
    "one format": ({"oneOf": [STRING | {"format": f"ipv{n}"} for n in (4, 6)]}, ["10.0.0.1", "::1", "x"]),
    "a thousand constants": ({"oneOf": [{"const": n % 999, "title": "n"} for n in range(1000)]}, [0, 1, 998, 999]),
    "a case for each": (
        {"allOf": [{"if": tagged(n), "then": {"required": [f"k{n}"]}} for n in range(20)], "required": ["kind"]},
        [{"kind": 7, "k7": 1}, {"kind": 7}, {"kind": 19, "k7": 1}, {"kind": 19, "k19": 1}, {"kind": 20}],
    ),
    "unevaluated": (
        {"allOf": [{"properties": {"a": INTEGER}}], "properties": {"b": INTEGER}, "unevaluatedProperties": False},
        [{"a": 1, "b": 2}, {"a": 1, "c": 2}, {}],
    ),
    "recursion with siblings": (
        {"properties": {"next": {"$ref": "#", "required": ["id"]}, "id": INTEGER}},
        [{"next": {"next": {"id": 1}, "id": 2}}, {"next": {"next": {}, "id": 2}}],
    ),
    "identifiers": (
        {
            "$id": "https://example.com/a/root.json",
            "prefixItems": [{"$ref": "b/c.json"}, {"$ref": "#here"}, {"$ref": "#/$defs/a~1b%20c"}],
            "$defs": {
                "inner": {"$id": "b/c.json", "$ref": "#/$defs/x", "$defs": {"x": {"const": 1}}},
                "x": {"$anchor": "here", "const": 2},
                "a/b c": {"const": 3},
            },
        },
        [[1, 2, 3], [2], [1, 1], [1, 2, 2]],
    ),
    "an unknown format": ({"type": "string", "format": "colour"}, ["any text", 1]),
    "wide integers": ({"enum": [2**64 + 1]}, [2**64 + 1, 2**64]),
    "word count": (
        {"type": "string", "pattern": r"^(?:\S+\s+){9,49}\S+$", "maxLength": 400},
        ["we all went down to the old mill after lunch", "we all went down", "word " * 50 + "more", "123456789 " * 41],
    ),
    "password": (
        {"type": "string", "pattern": r"^(?=.*[a-z])(?=.*\d)(?!.*\bpass\b).{6,}$", "maxLength": 20},
        ["abc123", "abcdef", "a pass 1", "passes1", "a1"],
    ),
    "escapes": ({"type": "string", "pattern": '^[\\n"\\\\é]+$', "maxLength": 3}, ['\n"\\', "é", "n", "éééé"]),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_keyword_admits_the_valid_values_and_no_others(name):
    schema, values = EXACT[name]
    language, judge = Language(schema, disable_additional_properties=False), validator(schema)
    verdicts = list(map(judge.is_valid, values))
    assert {True, False} == set(verdicts) and [value in language for value in values] == verdicts
    assert all(judge.is_valid(json.loads(text)) for text in language.texts(random.Random(0), 10))


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        (r"^\p{L}+\P{L}$", "naïveΩ1", "a1b"),
        (r"^[\p{Script=Han}\d]+$", "漢字7", "かな"),
        ("^[[:alpha:]_]+$", "a_B", ":"),
        (r"^[\w-.]+$", "a-b.c", "a,b"),
        (r"^(?<year>\d{2})\x{2d}\z", "20-", "20"),
        ("^a(?i)b$|^c$", "aB", "Ab"),
        ("^*a{2}{2}b++$", "aaaab", "aaab"),
        (r"^[]a[&]+$", "]a[&", "b"),
    ],
)
def test_other_dialects_of_patterns(pattern, inside, outside):
    language = Language({"type": "string", "pattern": pattern})
    assert inside in language and outside not in language


def test_a_key_has_one_spelling():
    """Or an unlisted key could stand in for a listed one, with a value of another type."""
    language = Language({"properties": {"a": INTEGER}, "additionalProperties": True})
    assert language.has_text('{"b": "x"}') and not language.has_text(r'{"\u0061": "x"}')


NUMBERS = st.one_of(
    st.integers(-1100, 1100),
    st.integers(-1100, 1100).map(lambda number: number / 100),
    st.sampled_from([2**53 + 1, 2**63 - 1, -(2**63), 1e22, 1e23, 1.7976931348623157e308, 5e-324, 0.1 + 0.2]),
)


@given(low=NUMBERS, high=NUMBERS, others=st.lists(NUMBERS), flags=st.tuples(*[st.booleans()] * 3))
def test_bounds_hold_at_their_edges(low, high, others, flags):
    low, high = sorted([low, high])
    schema = {
        "type": "integer" if flags[0] else "number",
        "exclusiveMinimum" if flags[1] else "minimum": low,
        "exclusiveMaximum" if flags[2] else "maximum": high,
    }
    judge = validator(schema)
    try:
        language = Language(schema)
    except InvalidRequest:
        assert not any(judge.is_valid(value) for value in (low, high) if 1e-9 < abs(value) < 1e9)
        return
    for value in (low, high, *others):
        if 1e-4 <= abs(value) < 1e9 and (isinstance(value, int) or value % 1):
            assert (value in language) == judge.is_valid(value)
    edges = [f"{int(bound) + step}{tail}" for bound in (low, high) for step in (-1, 0) for tail in ("", ".0")]
    edges += [f"{int(bound) - 1}.{'9' * 20}" for bound in (low, high)] + [f"{int(low)}.{'0' * 20}1"]
    texts = [*filter(language.has_text, edges), *language.texts(random.Random(0), 5)]
    assert all(judge.is_valid(json.loads(text)) for text in texts)


@pytest.mark.parametrize("kind", ["integer", "number"])
@pytest.mark.parametrize(
    "keywords",
    [{}, {"minimum": 0}, {"exclusiveMinimum": 0.5}, {"maximum": 9}, {"maximum": 1e300}, {"multipleOf": 0.01}],
    ids=str,
)
def test_a_number_cannot_run_on(kind, keywords):
    language = Language({"type": kind, **keywords})
    long = [f"{sign}{start}{digit * 40}" for sign in ("", "-") for start in ("5", "5.", "5e") for digit in "05"]
    assert 5 in language and not any(map(language.has_text, [*long, f"{'9' * 20}e299"]))


@pytest.mark.parametrize(
    ("keywords", "text"),
    [
        (INTEGER, str(2**64 - 1)),
        ({}, "-0.00012345678901234567"),
        ({}, "1.2345678901234567e+299"),
        ({"minimum": 10**40}, str(2 * 10**40)),
        ({"exclusiveMaximum": 1 - 10**25, "type": "integer"}, str(-(10**25))),
        ({"minimum": 5, "maximum": 10**25}, str(10**25 - 10**10)),
        ({"minimum": 1e-25, "maximum": 3e-25}, f"0.{'0' * 24}2"),
    ],
)
def test_a_long_number_that_is_needed_can_be_written(keywords, text):
    assert Language({"type": "number", **keywords}).has_text(text)


def test_decimal_multiples_are_exact():
    language = Language({"type": "number", "multipleOf": 0.01, "minimum": 0})
    assert [value in language for value in (19.99, 0.07, 3, 0.001, -1)] == [True, True, True, False, False]


def test_too_many_conditions_leave_a_valid_subset():
    needs = {f"k{number}": [f"v{number}"] for number in range(12)}
    schema = record(**{name: {"const": 1} for key in needs for name in (key, *needs[key])})
    schema["dependentRequired"] = needs
    language = Language(schema)
    texts = language.texts(random.Random(0), 20, longest=900)
    assert len(set(texts)) > 5 and all(validator(schema).is_valid(json.loads(text)) for text in texts)
    assert {"k11": 1, "v11": 1} in language


def test_a_tag_is_written_even_if_it_has_a_default():
    pets = {"oneOf": [tagged("cat", lives=INTEGER), tagged("dog")], "discriminator": {"propertyName": "kind"}}
    language = Language(pets)
    assert {"kind": "cat", "lives": 9} in language and {"kind": "dog"} in language and {"lives": "x"} not in language


@pytest.mark.parametrize(
    ("schema", "inside", "outside"),
    [
        ({"properties": {"a": INTEGER, "b": INTEGER}}, {"b": 1}, {"b": 1, "c": 1}),
        ({"properties": {"a": {"type": ["null", "integer"]}}}, {"a": None}, {}),
        ({"allOf": [{"properties": {"a": INTEGER}}, {"properties": {"b": INTEGER}}]}, {"a": 1, "b": 1}, {"c": 1}),
        ({"items": {"properties": {"a": INTEGER}, "required": ["b"]}}, [{"b": 1}], [{"b": 1, "c": 1}]),
        ({"properties": {"a": INTEGER}, "additionalProperties": STRING}, {"c": "x"}, {"c": 1}),
        (unique(record(a={"type": ["null", "boolean"]})), [{"a": None}, {"a": True}], [{}]),
        ({"type": "object"}, {"any": 1}, []),
        ({"type": "object", "properties": {}}, {"any": 1}, []),
        ({"properties": {"a": False}}, {"any": 1}, {"a": 1}),
        ({"required": ["a"]}, {"a": 1, "any": 1}, {"any": 1}),
        ({"properties": {"a": INTEGER}, "additionalProperties": True}, {"any": 1}, {"a": "x"}),
        ({"properties": {"a": INTEGER}, "patternProperties": {"^x": INTEGER}}, {"x1": 1}, {"x1": "x"}),
        ({"properties": {"a": INTEGER, "b": False}, "minProperties": 2}, {"a": 1, "c": 1}, {"a": 1}),
        ({"properties": {"a": {}, "b": {"minLength": 1}}}, {}, {"c": 1}),
        ({"properties": {"a": INTEGER}, "dependentRequired": {"a": ["b"]}}, {"a": 1, "b": 1}, {"c": 1}),
        ({"anyOf": [{"properties": {"a": INTEGER}}, {"properties": {"b": INTEGER}}]}, {"b": 1}, {"c": 1}),
        ({"oneOf": [{"properties": {"a": INTEGER}}, {"properties": {"b": INTEGER}}]}, {"a": 1, "b": "x"}, {"c": 1}),
        (
            {"$ref": "#/$defs/base", "properties": {"b": INTEGER}, "$defs": {"base": {"properties": {"a": INTEGER}}}},
            {"a": 1, "b": 1},
            {"a": 1, "c": 1},
        ),
        ({"properties": {"a": INTEGER}, "not": {"properties": {"a": {"const": 1}, "b": STRING}}}, {"a": 2}, {"b": 1}),
    ],
)
def test_closed_objects(schema, inside, outside):
    language = Language(schema)
    assert inside in language and outside not in language


def test_a_function_that_lists_no_parameters_takes_none(compiled):
    constraint = compiled(guided_grammar=embedded("start", {"properties": {}}, True, None, "tools"))
    assert constraint.match([], b"{}") is not None and constraint.match([], b'{"a": 1}') is None


def test_keys_come_in_the_order_of_the_schema():
    schema = {"required": ["c", "a"], "allOf": [{"properties": {"a": {}}}], "properties": {"b": {}, "c": {}}}
    assert {"a": 1, "b": 1, "c": 1} in Language(schema) and {"c": 1, "a": 1} not in Language(schema)


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("", '{"a":[1,2]}', '{"a": [1,2]}'),
        (r"[\n ]{0,3}", '{\n  "a" : [ 1,2 ]\n}', '{    "a":[]}'),
        (r"\s*", '{\t"a":[]}', '{\f"a":[]}'),
    ],
)
def test_a_whitespace_pattern(pattern, inside, outside):
    language = Language(record(a={"items": INTEGER}), guided_whitespace_pattern=pattern)
    assert language.has_text(inside) and not language.has_text(outside)
    assert [json.loads(text) for text in language.texts(random.Random(0), 10)]


@pytest.mark.parametrize("pattern", ["x", "(", r"( )\1"])
def test_a_bad_whitespace_pattern_is_named(compiled, pattern):
    with refused("guided_whitespace_pattern", "guided_whitespace_pattern"):
        compiled(guided_json=INTEGER, guided_whitespace_pattern=pattern)


def test_an_embedded_schema_is_expanded(compiled):
    schema = {"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"const": "r0\n}"}}}
    constraint = compiled(guided_grammar=f'start: "x" body\n{embedded("body", schema, True, None, "tools")}')
    assert constraint.match([], rb'x["r0\n}", "r0\n}"]') is not None
    assert constraint.match([], rb'x["r0\n}","r0\n}"]') is None


@pytest.mark.parametrize(
    ("schema", "saying"),
    [
        (unique({"type": "object"}, minItems=2), "uniqueItems"),
        ({"type": "array", "not": {"uniqueItems": True}}, "uniqueItems"),
        ({"type": "array", "items": {"type": "array", "not": {"uniqueItems": True}}}, "uniqueItems"),  # only [] is left
        ({"type": "object", "not": {"additionalProperties": STRING}}, "unlisted keys"),
        (DRAFT_4 | {"oneOf": [{"const": 1}, {"const": 2}]}, "const"),
        ({"type": "integer", "allOf": [{"multipleOf": 2**32 - n} for n in (5, 17)]}, "multipleOf"),
        ({"type": "string", "pattern": r"(a)\1"}, "backreference"),
        ({"type": "string", "pattern": "(a"}, "pattern"),
        ({"type": "string", "pattern": r"\p{Nonsense}"}, "Nonsense"),
        ({"$dynamicRef": "#a"}, "dynamicRef"),
        ({"$ref": "#"}, "itself"),
        ({"type": "text"}, "type"),
        ({"type": "integer", "minimum": 3, "maximum": 1}, "no value is valid"),
        ({"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}}, "no value is valid"),
        ({"$ref": "#/$defs/missing"}, "missing"),
        ({"description": "a" * 500_000}, "limit of 500000"),
    ],
)
def test_what_cannot_be_enforced_is_named(compiled, schema, saying):
    with refused("guided_json", saying):
        compiled(guided_json=schema)


@pytest.mark.parametrize(
    ("schema", "saying"),
    [
        ({"name": "string", "age": "number"}, '"properties": {"name": {"type": "string"}}'),
        ({"title": "Dune", "year": 1965}, '"properties": {"year": {"type": "number"}}'),
        ({"title": "str", "description": "str"}, '"properties": {"title": {"type": "string"}}'),
        ({"type": "string", "age": "int"}, '"properties": {"age": {"type": "integer"}}'),
        ({"type": "object", "city": STRING, "required": ["city"]}, '"properties": {"city"'),
        (record(address={"street": "Main"}), '"properties": {"street"'),
        ({"type": "array", "items": {"description": "string", "price": "float"}}, '"properties": {"price"'),
        (record(name="string"), 'write {"type": "string"}'),
        ({"name": "person", "strict": True, "schema": record()}, 'under "schema"'),
        ({"type": "json_schema", "json_schema": {"schema": record()}}, 'under "json_schema"'),
        ({"name": "f", "description": "Does it", "parameters": record()}, 'under "parameters"'),
    ],
)
def test_what_only_looks_like_a_schema_is_refused(compiled, schema, saying):
    with refused("guided_json", saying):
        compiled(guided_json=schema)


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"title": "Anything", "$comment": "string"},
        record(a={"description": "Anything", "optional": True}),
        record(a={"x-order": 1}),
        record(a={"type": "integer", "javaType": "int", "unit": "kg"}),
        {"$ref": "#/thing", "thing": {"type": "object"}},
    ],
)
def test_annotations_and_extensions_are_no_mistake(schema):
    assert {"a": 1} in Language(schema)


KEYWORDS = """type enum $ref $id $schema allOf oneOf not if discriminator minimum exclusiveMaximum multipleOf
maxLength pattern format items prefixItems minItems uniqueItems contains properties patternProperties required
dependencies propertyNames"""


@pytest.mark.parametrize("keyword", KEYWORDS.split())
def test_a_malformed_keyword_is_refused_or_harmless(keyword):
    for value in (None, True, -1, 1.5, 10**400, "x", "//[", [], [None], [[]], {"a": None}, {"a": [1]}):
        try:
            Language({keyword: value, "properties" if keyword == "$id" else "title": {"a": {"$ref": "b"}}})
        except InvalidRequest as error:
            assert error.param == "guided_json"


def test_a_ref_is_never_fetched(compiled, tmp_path):
    (stored := tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for target in (f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json", stored.as_uri()):
            with refused("guided_json", target[:30]):
                compiled(guided_json={"$ref": target})
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
