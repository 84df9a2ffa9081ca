import itertools
import json
import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from llguidance import LLTokenizer

from logitry import SamplingParams
from logitry.constraints import guards
from logitry.constraints.compiler import ConstraintCompiler
from logitry.constraints.grammars import grammar
from logitry.constraints.grammars.forcing import may_force_without_end
from logitry.constraints.schema import embedded
from logitry.models import open_checkpoint
from logitry.text.tokenizers.tokenizer import Tokenizer
from tests.checkpoints import EOS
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
        assert not any(map(matcher.allows, micro_tokenizer.vocabulary.special_ids - {EOS}))
        assert matcher.allows(tokens[-1]) or not constraint.grammar.is_quick
        matcher.copy().advance(random.choice(allowed))
        matcher.advance(tokens[-1])


def test_a_line_break_may_end_a_number_and_takes_no_step_after_a_bracket(micro_model, look):
    tokenizer = Tokenizer(open_checkpoint(micro_model))
    pieces = tokenizer.vocabulary.pieces
    pieces[-1] = b"]\n"  # as larger vocabularies have
    compiler, numbers = ConstraintCompiler(tokenizer), {"type": "array", "items": {"type": "integer"}}

    def after(written, schema=numbers, **fields):
        matcher = compiler.compile(SamplingParams(guided_json=schema, **fields), 1).start()
        for piece in written:
            matcher.advance(pieces.index(piece))
        allowed, _, exhausted, _ = look(matcher)
        return {pieces[token] for token in allowed if b"\n" in pieces[token]}, exhausted

    assert after([b"[", b"5"]) == ({b"]\n"}, False)
    assert after([b"[", b"5", b"]"]) == after([b"[", b"5", b"]\n"]) == (set(), True)
    assert after([b"[", b"5"], beam_width=2) == after([b"[", b"5"], guided_whitespace_pattern="") == (set(), False)
    assert b"\n" in after([b"5"], numbers["items"])[0] and after([b"5", b"\n"], numbers["items"]) == (set(), True)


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


@pytest.mark.parametrize(("grammar", "saying"), [("start: rest", "rest"), ("start: <|nothing|>", "nothing")])
def test_bad_grammars_are_named(compiled, grammar, saying):
    with refused("guided_grammar", saying):
        compiled(guided_grammar=grammar)


@pytest.mark.parametrize(
    "grammar",
    [
        'start: /b+/ "b"',
        'start: /[a-z]{40}/ "-" /b+/ "b"',
        'root ::= [xy] "b"+ more\nmore ::= more "c"',
        'root ::= [xy] "b"+ more\nmore ::= [z-a] | [z-a] more more',
    ],
)
def test_a_grammar_that_forces_text_without_end_runs_to_max_tokens(micro_llm, grammar):
    [output] = micro_llm.generate("a", SamplingParams(guided_grammar=grammar, max_tokens=50, seed=0))[0].outputs
    assert output.finish_reason == "length" and output.text.endswith("bbbb")


@pytest.mark.parametrize("choice", ["", "[xy]"])
@pytest.mark.parametrize(("repeats", "spellings"), [(1000, 1), (10**6, 2)])
def test_a_long_forced_stretch_is_not_worked_out_at_each_step(
    compiled, look, micro_tokenizer, choice, repeats, spellings
):
    matcher, pieces = compiled(guided_regex=f"{choice}(?: t){{{repeats}}}").start(), micro_tokenizer.vocabulary.pieces
    if choice:
        matcher.advance(pieces.index(b"x"))
    for _ in range(3):
        is_forced = bool(matcher.forced_tokens())
        allowed, _, _, failure = look(matcher)
        assert (len(allowed), is_forced, failure) == (spellings, spellings == 1, None)
        (matcher := matcher.copy()).advance(pieces.index(b" t"))


@pytest.mark.parametrize("search", [{"n": 3, "temperature": 1, "seed": 0}, {"beam_width": 3}])
def test_outputs_go_on_through_a_long_forced_stretch(micro_llm, search):
    schema = {"type": "array", "prefixItems": [{"type": "boolean"}], "items": {"const": "b" * 50}, "minItems": 1000}
    for output in micro_llm.generate("a", SamplingParams(guided_json=schema, max_tokens=20, **search))[0].outputs:
        assert output.finish_reason == "length" and re.fullmatch(r'\[(true|false), "b+', output.text)


def test_a_rule_that_forces_text_without_end_hits_a_limit(micro_llm):
    endless = SamplingParams(guided_grammar='start: /[a-z]{3}/ "-" more\nmore: "b" more', max_tokens=12)
    [output] = micro_llm.generate("a", endless)[0].outputs
    assert output.finish_reason == "error" and "too complex" in output.stop_reason


@pytest.mark.parametrize(
    "loop",
    [
        *('"b"+', '("b" | "bb")+', "/(bb){2,}/", "B+", '("b".."b")+', "[B]+", '(B "x" | "bx")+', '("b" /[ab]{0}/)+'),
        *("/[ab]+/ & /[bc]+/", "/[ab&&b]+/", "/([b[b]])+/", "/[b ]+/x", "/b{1, }/", r"/\p{Zl}+/"),
        *(r"/([ab][^\s\S]|b)+/", '"a"\n\n  | "b"+', "BREAK+\n%import common.LF -> BREAK"),
    ],
)
def test_a_loop_with_no_choice_is_found_however_it_is_written(loop):
    for definition in ("start: A\nA: {}", "start: a\na[max_tokens=9]: {}", 'start: "a"\n%ignore {}'):
        assert may_force_without_end(definition.format(loop) + '\nB: "b"')


@pytest.mark.parametrize(
    "rest",
    [
        'rest: (", " /[a-z]+/)* "b"+  # /b+/',
        'rest: NUMBER+\nNUMBER: DIGIT+ ("." ("0".."9")+)?\n%import common.DIGIT\n%import common.WS',
        'rest: A <|im_start|> -> other\nA: ("ab" | "cd")* "b"{1,9}',
        'rest: lead data\nlead[lazy]: TEXT "<b>"\nTEXT: /(?s:.*)/\n' + embedded("data", {}, True, " +", "tools"),
    ],
)
def test_other_lark_grammars_force_their_text(compiled, rest):
    assert compiled(guided_grammar=f'start: "The answer is:" rest\n{rest}').start().forced_tokens()


LOOPS = st.recursive(
    st.sampled_from(['"a"', '"b"', '"ab"', "/[ab]/", "/b?/", "B"]),
    lambda inner: st.builds(str.format, st.sampled_from(["({} {})", "({} | {})", "({})+", "({})*"]), inner, inner),
    max_leaves=4,
)


@given(LOOPS, LOOPS)
def test_a_grammar_that_is_called_safe_soon_offers_a_choice_wherever_it_is(first, second):
    lark = f'start: FIRST SECOND "b"\nFIRST: "a" {first}\nSECOND: "b" {second}\nB: "b"'
    assume(not may_force_without_end(lark))
    start = guards.new_matcher(LLTokenizer("byte"), lark + '\n%llguidance {"no_forcing": true}', guards.Allowance())
    for text in itertools.product(b"ab", repeat=4):
        matcher, forced = start.deep_copy(), 0
        matcher.try_consume_tokens(list(text))
        while len(ways := [byte for byte in b"ab" if matcher.validate_tokens([byte])]) == 1:
            matcher.consume_token(ways[0])
            assert (forced := forced + 1) < 30


def test_a_long_chain_of_rules_does_not_overflow_the_stack(compiled):
    chain = "".join(f"r{link}: r{link + 1}\n" for link in range(8000))
    assert compiled(guided_grammar=f'start: r0\n{chain}r8000: "a"').match([], b"a") is not None


def test_a_long_chain_of_refs_does_not_overflow_the_stack(compiled):
    links = {f"r{link}": {"items": {"$ref": f"#/$defs/r{link + 1}"}, "type": "array"} for link in range(4000)}
    schema = {"$ref": "#/$defs/r0", "$defs": links | {"r4000": {}}}
    assert compiled(guided_grammar=f"start: %json {json.dumps(schema)}").match([], b"[[]]") is not None


def test_a_special_token_by_name(compiled, look, micro_llm):
    assert look(compiled(guided_grammar="start: <|im_start|>").start())[0] == micro_llm.tokenize("<|im_start|>")


def test_one_compilation_serves_all_prompts(micro_tokenizer, monkeypatch):
    built = []
    monkeypatch.setattr(grammar, "new_matcher", lambda *given: built.append(given) or guards.new_matcher(*given))
    constraint = ConstraintCompiler(micro_tokenizer).compile(SamplingParams(guided_json={"type": "array"}), 256)
    assert (len({constraint.start() for _ in range(256)}), len(built)) == (256, 1)
