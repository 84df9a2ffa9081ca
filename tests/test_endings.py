import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitry import SamplingParams
from tests.checkpoints import EOS
from tests.strategies import PROMPTS


def one(llm, prompt="Hello", **fields):
    [output] = llm.generate(prompt, SamplingParams(**{"max_tokens": 12, "seed": 0, **fields}))[0].outputs
    return output


def ending(output):
    return output.text, output.finish_reason, output.stop_reason


@settings(max_examples=150)
@given(prompt=PROMPTS, min_tokens=st.integers(0, 6), keep=st.booleans(), data=st.data())
def test_the_stop_string_that_completes_first_wins(micro_llm, prompt, min_tokens, keep, data):
    fields = {"allowed_token_ids": [*range(80, 100), *range(260, 300)], "min_tokens": min_tokens}
    whole = one(micro_llm, prompt, **fields)
    spans = data.draw(st.lists(st.tuples(st.integers(0, len(whole.text) - 1), st.integers(1, 5)), min_size=1))
    stops = [whole.text[start : start + length] for start, length in spans]
    output = one(micro_llm, prompt, stop=stops, include_stop_str_in_output=keep, **fields)

    ends = range(len(micro_llm.detokenize(whole.token_ids[:min_tokens])) + 1, len(whole.text) + 1)
    longest_first = sorted(stops, key=len, reverse=True)
    found = next(((end, stop) for end in ends for stop in longest_first if whole.text[:end].endswith(stop)), None)
    if found is None:
        assert output == whole
        return
    end, stop = found
    count = next(count for count in range(13) if len(micro_llm.detokenize(whole.token_ids[:count])) >= end)
    assert ending(output) == (whole.text[: end if keep else end - len(stop)], "stop", stop)
    assert output.token_ids == whole.token_ids[:count]


@pytest.mark.parametrize("search", [{"temperature": 0}, {}, {"best_of": 3}, {"beam_width": 3}], ids=str)
class TestUnderEverySearch:
    def test_an_end_token_waits_for_min_tokens_and_is_counted_but_not_shown(self, micro_llm, search):
        for end, fields in ((EOS, {}), (300, {"stop_token_ids": [300]})):
            output = one(micro_llm, logit_bias={end: 100}, min_tokens=5, skip_special_tokens=False, **fields, **search)
            assert len(output.token_ids) == 6 and output.token_ids[-1] == end
            assert ending(output) == (micro_llm.detokenize(output.token_ids[:-1]), "stop", end if fields else None)

    def test_an_ending_on_the_last_allowed_token_is_a_stop(self, micro_llm, search):
        assert ending(one(micro_llm, max_tokens=1, logit_bias={EOS: 100}, **search)) == ("", "stop", None)
        only_a = micro_llm.tokenize("a")
        assert ending(one(micro_llm, max_tokens=2, allowed_token_ids=only_a, stop="aa", **search)) == ("", "stop", "aa")

    def test_ignore_eos_and_skip_special_tokens(self, micro_llm, search):
        fields = {"max_tokens": 2, "logit_bias": {EOS: 100}, "ignore_eos": True, **search}
        assert ending(one(micro_llm, **fields)) == ("", "length", None)
        assert one(micro_llm, skip_special_tokens=False, **fields).text == "<|im_end|>" * 2

    def test_a_row_with_no_token_left_fails_alone(self, micro_llm, search):
        cornered = SamplingParams(allowed_token_ids=[300], no_repeat_ngram_size=1, max_tokens=5, **search)
        failed, healthy = micro_llm.generate(["Hello"] * 2, [cornered, SamplingParams(max_tokens=12, seed=0)])
        [output] = failed.outputs
        assert output.finish_reason == "error" and "allowed_token_ids" in output.stop_reason
        assert healthy.outputs == [one(micro_llm)]

    def test_bad_words_are_banned_with_and_without_a_space(self, micro_llm, search):
        tempting = dict.fromkeys(micro_llm.tokenize("a a"), 100)
        assert set(one(micro_llm, logit_bias=tempting, **search).token_ids) <= set(tempting)
        assert set(one(micro_llm, logit_bias=tempting, bad_words=["a"], **search).token_ids).isdisjoint(tempting)

    @pytest.mark.parametrize("constraint", [{"guided_regex": "yes"}, {"guided_choice": ["yes"]}], ids=str)
    def test_a_finished_constraint_overrides_every_ban(self, micro_llm, search, constraint):
        bans = {"min_tokens": 10, "ignore_eos": True, "allowed_token_ids": range(17, 500), "logit_bias": {EOS: -100}}
        output = one(micro_llm, **bans, **constraint, **search)
        assert ending(output) == ("yes", "stop", None) and output.token_ids[-1] == EOS

    @pytest.mark.parametrize("constraint", [{"guided_regex": "1,2(,3)?"}, {"guided_choice": ["1,2", "1,2,3"]}], ids=str)
    def test_a_stop_string_counts_only_where_the_constraint_is_satisfied(self, micro_llm, search, constraint):
        output = one(micro_llm, stop=",", logit_bias={EOS: -100}, **constraint, **search)
        assert ending(output) == ("1,2", "stop", ",")

    def test_max_tokens_zero_scores_the_prompt_only(self, micro_llm, search):
        [result] = micro_llm.generate([20, 21, 22], SamplingParams(max_tokens=0, prompt_logprobs=0, **search))
        assert [entries and list(entries) for entries in result.prompt_logprobs] == [None, [21], [22]]
        assert [(output.token_ids, output.finish_reason) for output in result.outputs] == [([], "length")]
