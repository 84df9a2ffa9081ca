import json
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logitry.constraints.guards import guarded
from logitry.constraints.schema import checked_schema
from logitry.contract import limits
from tests.constraints.strategies import SCHEMAS
from tests.refusals import refused


@given(schema=SCHEMAS, bans=st.booleans(), random=st.randoms(use_true_random=False))
def test_flags_and_forced_tokens_agree_with_the_masks(compiled, look, micro_tokenizer, schema, bans, random):
    constraint = compiled(guided_json=schema, no_repeat_ngram_size=50 * bans)
    matcher, tokens, promised = constraint.start(), [], []
    for _ in range(60):
        allowed, satisfied, exhausted, failure = look(matcher)
        text = b"".join(micro_tokenizer.vocabulary.pieces[token] for token in tokens)
        if failure:  # the vocabulary lacks a byte of a rare character
            assert "allows no token" in failure and not (allowed or satisfied)
            break
        assert micro_tokenizer.vocabulary.special_ids.isdisjoint(allowed)
        assert satisfied == (constraint.match(tokens, text) is not None)
        assert exhausted == (not allowed)
        if promised := promised or matcher.forced_tokens():
            assert allowed == [promised.pop(0)] and not satisfied
        if exhausted:
            break
        tokens.append(random.choice(allowed))
        matcher.copy().advance(random.choice(allowed))
        matcher.advance(tokens[-1])


@pytest.mark.parametrize(
    "grammar",
    [
        'root ::= "(" root ")" | [0-9]',
        '\ufeffroot ::= "(" root ")" | d\r\nd ::= [0-9]\r\n',
        'start: "(" start ")" | /[0-9]/',
    ],
)
def test_gbnf_and_lark(compiled, grammar):
    constraint = compiled(guided_grammar=grammar)
    assert [constraint.match([], text) is not None for text in (b"((7))", b"7", b"((7)", b"()")] == [1, 1, 0, 0]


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


@pytest.mark.parametrize(
    ("grammar", "saying"),
    [
        ("", "root"),
        ("start: rest", "rest"),
        ('root ::= "a', "GBNF"),
        pytest.param('a ::= "a"\n' * 2001, "2000", id="many"),
    ],
)
def test_bad_grammars_are_named(compiled, grammar, saying):
    with refused("guided_grammar", saying):
        compiled(guided_grammar=grammar)


def test_a_long_chain_of_rules_does_not_overflow_the_stack(compiled):
    chain = "".join(f"r{link}: r{link + 1}\n" for link in range(8000))
    assert compiled(guided_grammar=f'start: r0\n{chain}r8000: "a"').match([], b"a") is not None


def test_compiling_has_a_deadline(monkeypatch):
    monkeypatch.setattr(limits, "MAX_COMPILE_SECONDS", 0.01)
    released = threading.Event()
    with refused("guided_json", "too complex"):
        guarded(released.wait, "guided_json")
    released.set()
