import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitry import InvalidRequest, SamplingParams
from logitry.constraints import gbnf
from logitry.constraints.compiler import ConstraintCompiler
from logitry.constraints.gbnf import lexemes
from logitry.constraints.gbnf.loops import with_loops
from logitry.constraints.regexes.patterns import Repeat, walk
from logitry.models import open_checkpoint
from logitry.text.tokenizers.tokenizer import Tokenizer
from tests.refusals import refused

# é and è begin with the same byte.
ALPHABET, LONGEST = "abéè", 4
TEXTS = ["".join(text) for size in range(LONGEST + 1) for text in itertools.product(ALPHABET, repeat=size)]
NAMES = ["root", "start", "a-B", "a_b"]
ATOMS = {
    **{f'"{text}"': {text} for text in ("", "a", "b", "ab", "aa", "aba", "è")},
    **{r'"\u00e9"': {"é"}, "[ab]": {*"ab"}, "[^a]": {*"béè"}, r"[a\xe9]": {*"aé"}, ".": {*ALPHABET}},
}
COUNTS = {"*": (0, 9), "+": (1, 9), "?": (0, 1), "{2}": (2, 2), "{0,2}": (0, 2), "{2,}": (2, 9), "{0}": (0, 0)}
TREES = st.recursive(
    st.sampled_from([*ATOMS]) | st.sampled_from(NAMES),
    lambda trees: st.tuples(st.sampled_from("  |"), trees, trees) | st.tuples(st.sampled_from([*COUNTS]), trees),
    max_leaves=5,
)
NESTED = (" ", (" ", "a-B", "root"), "a_b")
FRAMES = [
    lambda tree: tree,
    lambda tree: ("|", (" ", "start", tree), NESTED),
    lambda tree: ("*", ("|", tree, NESTED)),
    lambda tree: ("+", ("|", ("|", "start", tree), NESTED)),
    lambda tree: (" ", tree, ("?", (" ", "start", "root"))),
]


def source_of(tree):
    if isinstance(tree, str):
        return tree
    operator, *operands = tree
    return (
        f"({source_of(operands[0])}){operator}"
        if operator in COUNTS
        else f"({operator.join(map(source_of, operands))})"
    )


def joined(heads, tails):
    return {head + tail for head in heads for tail in tails if len(head + tail) <= LONGEST}


def texts_of(tree, known):
    if isinstance(tree, str):
        return (ATOMS | known)[tree]
    operator, *operands = tree
    texts = [texts_of(operand, known) for operand in operands]
    if operator not in COUNTS:
        return texts[0] | texts[1] if operator == "|" else joined(*texts)
    least, most = COUNTS[operator]
    return set().union(*list(itertools.accumulate(texts * min(most, LONGEST), joined, initial={""}))[least:])


def sentences(rules):
    """By the definition: the least sets of texts that the rules allow."""
    known = {name: set() for name in rules}
    while (more := {name: texts_of(tree, known) for name, tree in rules.items()}) != known:
        known = more
    return known["root"]


def admitted(compiled, grammar, texts):
    constraint = compiled(guided_grammar=grammar)
    return [text for text in texts if constraint.match([], text.encode()) is not None]


@settings(max_examples=200)
@given(trees=st.lists(TREES, min_size=4, max_size=4), frame=st.sampled_from(FRAMES), with_lexemes=st.integers(0, 5))
def test_the_sentences_are_those_of_the_definition(compiled, trees, frame, with_lexemes):
    rules = dict(zip(NAMES, trees, strict=True))
    rules["root"] = frame(rules["root"])
    grammar = "\n".join(f"{name} ::= {source_of(tree)}" for name, tree in rules.items())
    if not with_lexemes:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(lexemes, "_BUDGET", 0)
            grammar = gbnf.lark(gbnf.read(grammar, {}))
    try:
        found = admitted(compiled, grammar, TEXTS)
    except InvalidRequest as refusal:
        assert "allows no token" in str(refusal)
        found = []
    assert set(found) == sentences(rules)


ARITHMETIC = r"""
root ::= (sum "=" ws num "\n")+
sum  ::= term ("+" ws term)*
term ::= num | "(" sum ")" ws
num  ::= [0-9]+ ws
ws   ::= [ \t\n]*
"""


@pytest.mark.parametrize(
    ("grammar", "inside", "outside"),
    [
        (ARITHMETIC, ["1+2=3\n", "(4 + 5) = 9 \n1=1\n"], ["1+2=3"]),
        (r'root ::= "\u00e9\x41\U0001F9A9\ud83e\udda9\t\"\\/"', ['éA🦩🦩\t"\\/'], []),
        ('root ::= "a" . "b"', ["a\nb"], ["ab"]),
        ('# start: here\nstart ::= "go"\nroot ::= start "!" # why\r\n', ["go!"], ["go"]),
        ('root ::= aB a-b a_b 1 é\naB ::= "1"\na-b ::= "2"\na_b ::= "3"\n1 ::= "4"\né ::= "5"', ["12345"], ["11145"]),
        (r"root ::= [a\-z] [a-] [&&~~^[/\]]+", ["--&~^[/]", "za&"], ["b-&"]),
        (r"root ::= [+--z-a] [^\x00-\U7FFFFFFF]? [\ud7ff-\ue000]?", [",", "-"], ["z", "+a"]),
        ("root ::=\n  'a'\n  | \"b\"\n    \"c\"\n  | none\nnone ::=\nlast ::= 'z'", ["a", "bc", ""], ["b", "z"]),
        ('root ::= "ab"{ 1 , 2 }? "c"{,1} "d"+*', ["", "ababcdd"], ["abb", "cc"]),
        ('root ::= "a"\nroot ::= "b#" |', ["b#", ""], ["a"]),
        ('root ::= root "a" | "b"', ["baa"], ["a"]),
    ],
)
def test_the_syntax(compiled, grammar, inside, outside):
    assert admitted(compiled, grammar, inside + outside) == inside


@pytest.mark.parametrize(
    ("grammar", "saying"),
    [
        ("", "`root ::=`"),
        ('main ::= "a"', "no rule named root"),
        ('root ::= a\na ::= "a" b', "'b' on line 2, no rule"),
        ('root ::= "a', "never closed"),
        ('root ::= ("a"\nb ::= "b"', "'(' on line 1"),
        ('root ::= "a")', "closes no group"),
        ('root ::= "a";', "';'"),
        (r"root ::= [\d]", r"\d is not an escape"),
        (r'root ::= "\u12"', "lacks digits"),
        ("root ::= []", "no character"),
        ("root ::= +", "nothing to repeat"),
        ('root ::= "a"{3,2}', "too large"),
        ('root ::= "a"{}', "a count is"),
        ("root ::= <nothing>", "no such token"),
        pytest.param("".join(f'r{rule} ::= "a"\n' for rule in range(2001)), "2000", id="many"),
    ],
)
def test_a_fault_is_named(compiled, grammar, saying):
    with refused("guided_grammar", saying):
        compiled(guided_grammar=grammar)


def test_tokens_by_name_and_by_id(micro_llm):
    [start], [letter] = micro_llm.tokenize("<|im_start|>"), micro_llm.tokenize("a")
    grammar = f'root ::= <|im_start|> !<[{letter}]> <[{letter}]> "b"'
    [output] = micro_llm.generate("Hi", SamplingParams(guided_grammar=grammar, logit_bias={letter: 100}))[0].outputs
    first, second, third, *_ = output.token_ids
    assert (first, third, output.text[-1], output.finish_reason) == (start, letter, "b", "stop") and second != letter


def test_only_what_can_overrun_is_split():
    rules = gbnf.read(r'root ::= "(" root ")" | "\"" [^"]* "\"" | [a-z]+ root', {})
    parts = [part for part in walk(lexemes.with_lexemes(rules)["root"]) if isinstance(part, lexemes.Lexeme)]
    assert sorted(len(part.pattern) for part in parts) == [1, 1, 1, 3]
    assert not any(isinstance(part.pattern[0], Repeat) for part in parts)


@pytest.mark.parametrize(
    "grammar",
    [
        'root ::= node*\nnode ::= text | "<" root ">"\ntext ::= [^<>]+',
        'root ::= [^<>]+ root | "<" root ">" root |',
    ],
)
def test_free_text_between_nested_parts_stays_one_lexeme(grammar):
    rules, wide = with_loops(gbnf.read(grammar, {})), gbnf.read("root ::= [^<>]", {})["root"]
    parts = [part for body in lexemes.with_lexemes(rules).values() for part in walk(body)]
    assert not any(isinstance(part, lexemes.Lexeme) and part.pattern == wide for part in parts)


def test_a_grammar_too_ambiguous_to_follow_is_refused(tiny_model):
    grammar = 'root ::= text text text end\ntext ::= [^!]{0,300}\nend ::= "(" end ")" | "the end" | "!"'
    compiler = ConstraintCompiler(Tokenizer(open_checkpoint(tiny_model)))
    with refused("guided_grammar", "too complex"):
        compiler.compile(SamplingParams(guided_grammar=grammar), 1)


def test_large_grammars(compiled):
    words = ["".join(letters) for size in (1, 4) for letters in itertools.product("abcdefgh", repeat=size)]
    listed = "root ::= word | word root\nword ::= " + " | ".join(f'"{word}"' for word in words)
    assert admitted(compiled, listed, ["abcdefg", "abcz"]) == ["abcdefg"]
    spaced = listed.replace("word root", 'word " " root "."')
    assert admitted(compiled, spaced, ["abcd e.", "abc e."]) == ["abcd e."]
    chain = "".join(f'r{rule} ::= "a" r{rule + 1}?\n' for rule in range(1998))
    assert admitted(compiled, f'root ::= r0 | "(" root ")"\n{chain}r1998 ::= "a"', ["(aa)", "()"]) == ["(aa)"]
