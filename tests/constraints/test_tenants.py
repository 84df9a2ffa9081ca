"""A tenant does all the work for its constraint, whatever another has done, so that its speed tells nothing."""

import re
from pathlib import Path

import pytest

import logitry.constraints
from logitry import SamplingParams
from logitry.constraints.compiler import ConstraintCompiler
from logitry.constraints.grammars import grammar
from logitry.constraints.grammars.workers import WORKERS
from logitry.contract.tenants import acting_for, current_tenant


@pytest.fixture
def compile_for(micro_tokenizer):
    compiler = ConstraintCompiler(micro_tokenizer)
    compiler.catalogs.add("shop", ["tea", "soap"], ids=[1, 2])

    def compile_for(tenant, **fields):
        with acting_for(tenant):
            return compiler.compile(SamplingParams(**fields), 1)

    return compile_for


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **keywords: calls.append(args) or function(*args, **keywords))
    return calls


@pytest.mark.parametrize(
    "fields",
    [
        {"guided_regex": "[ab]+"},
        {"guided_json": {"const": "secret"}},
        {"guided_grammar": 'root ::= "secret"'},
        {"guided_choice": ["yes", "no"]},
        {"guided_catalog": "shop", "catalog_filter": {"ids": [1]}},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_what_is_compiled_is_not_shared(compile_for, fields):
    constraints = [compile_for(tenant, **fields) for tenant in "aab"]
    first, again, other = (getattr(each, "grammar", each) for each in constraints)
    assert again is first and other is not first


def test_masks_are_not_shared_on_the_engines_thread(compile_for, look, monkeypatch, micro_tokenizer):
    [[token]], computed = micro_tokenizer.spell(["a"], ""), []
    calls = counted(monkeypatch, grammar.GrammarMatcher, "complete")
    for tenant in "aab":
        matcher = compile_for(tenant, guided_regex="[ab][cd]+").start()
        matcher.advance(token)
        calls.clear()
        look(matcher)
        computed.append(bool(calls))
    assert computed == [True, False, True]


def test_spellings_of_forced_text_are_not_shared(compile_for, monkeypatch, micro_tokenizer):
    calls, counts = counted(monkeypatch, micro_tokenizer, "spell"), []
    compile_for("another", guided_regex="a")
    for tenant in "aab":
        calls.clear()
        assert compile_for(tenant, guided_regex="the secret is out").start().forced_tokens()
        counts.append(len(calls))
    assert counts[0] == counts[2] > 0 == counts[1]


def test_a_worker_acts_for_the_tenant(compile_for):
    with acting_for("a"):
        assert WORKERS.run(current_tenant, param="") == "a"
    assert WORKERS.run(current_tenant, param="") == ""


def test_no_module_has_a_shared_cache_of_what_clients_send():
    sources = (path.read_text() for path in Path(logitry.constraints.__file__).parent.rglob("*.py"))
    shared = {name for text in sources for name in re.findall(r"@(?:functools\.)?(?:lru_)?cache\b.*\ndef (\w+)", text)}
    assert shared == {"_bytes", "_stand_in"}  # tokenizers
