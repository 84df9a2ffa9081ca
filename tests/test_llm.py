import asyncio
import gc
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers
from hypothesis import given, settings

from logitry import LLM, AsyncLLM, LogitryError, SamplingParams
from tests.engines import load
from tests.refusals import refused
from tests.server.serving import edited_copy
from tests.strategies import GUIDED_OR_NOT, PROMPTS

SEEDED = SamplingParams(max_tokens=12, seed=5, logprobs=1)
ENDLESS = SamplingParams(max_tokens=400, n=1024, ignore_eos=True)
HELLO = [{"role": "user", "content": "Hello"}]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def assert_cut_short(llm):
    """The engine, which has run nothing but ENDLESS, has freed it long before its end."""
    names = "requests_running", "requests_waiting", "kv_tokens_used"
    wait_until(lambda: not any(llm.stats()[name] for name in names))
    assert 0 < llm.stats()["generation_tokens_total"] < 400 * 1024 / 2


def outputs(results):
    return [result.outputs for result in results]


@pytest.fixture
def llm(micro_model):
    with load(micro_model) as llm:
        yield llm


def test_a_real_model_answers(smollm):
    with LLM(smollm, device="cpu") as llm:
        question = [{"role": "user", "content": "What is the capital of France?"}]
        [output] = llm.chat(question, SamplingParams(temperature=0, max_tokens=40))[0].outputs
    assert "Paris" in output.text and output.finish_reason == "stop"


def test_every_form_of_prompt(micro_llm):
    ids = micro_llm.tokenize("Hello")
    assert micro_llm.detokenize(ids) == "Hello" and micro_llm.generate([]) == []
    expected = outputs(micro_llm.generate("Hello", SEEDED))
    for prompts in (ids, np.array(ids), [ids], ("Hello",), np.array([ids])):
        assert outputs(micro_llm.generate(prompts, SEEDED)) == expected


def test_results_come_in_the_order_of_their_prompts(micro_llm):
    params = [SamplingParams(max_tokens=length, ignore_eos=True) for length in (9, 0, 4)]
    results = micro_llm.generate([[20], [21], [22]], params)
    assert [(r.prompt_token_ids, len(r.outputs[0].token_ids)) for r in results] == [([20], 9), ([21], 0), ([22], 4)]
    with refused("sampling_params"):
        micro_llm.generate(["a", "b"], params)


def test_invalid_input_raises_before_any_work(llm):
    with refused("prompt"):
        llm.generate(["Hello", [500]], SEEDED)
    with refused("prompt"):
        llm.stream([])
    assert llm.stats()["steps_total"] == 0


def test_chat_is_generate_on_the_prompt_of_transformers(micro_llm, micro_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(micro_model)
    ids = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True, return_dict=False)
    assert micro_llm.render_chat(HELLO) == ids
    assert outputs(micro_llm.chat([HELLO, HELLO], SEEDED)) == outputs(micro_llm.generate(ids, SEEDED)) * 2


def test_a_conversation_streams(micro_llm):
    params, options = SamplingParams(max_tokens=6, seed=0), {"add_generation_prompt": False}
    [result] = micro_llm.chat(HELLO, params, **options)
    deltas = list(micro_llm.stream(HELLO, params, **options))
    assert [token for delta in deltas for token in delta.token_ids] == result.outputs[0].token_ids


@pytest.mark.parametrize(
    ("call", "shown"),
    [
        (lambda llm: llm.chat("hi"), '[{"role": "user", "content": "Hello"}]'),
        (lambda llm: llm.generate(HELLO), "llm.chat(messages)"),
        (lambda llm: llm.generate("hi", max_tokens=3), "llm.generate(..., SamplingParams(max_tokens=3))"),
        (lambda llm: llm.chat(HELLO, temperature=0), "llm.chat(..., SamplingParams(temperature=0))"),
        (lambda llm: llm.stream("hi", seed=1), "llm.stream(..., SamplingParams(seed=1))"),
        (lambda llm: llm.generate("hi", sampling_param=None), "did you mean 'sampling_params'"),
    ],
)
def test_a_wrong_call_shows_the_right_one(micro_llm, call, shown):
    with pytest.raises((TypeError, LogitryError)) as caught:
        call(micro_llm)
    assert shown in str(caught.value)


def test_an_empty_prompt_starts_from_bos(micro_llm, micro_oracle):
    [result] = micro_llm.generate("", SamplingParams(max_tokens=4, temperature=0))
    theirs = micro_oracle.generate(max_new_tokens=4, do_sample=False)[0].tolist()
    assert result.prompt_token_ids + result.outputs[0].token_ids == theirs


def test_the_chat_template_option(micro_model):
    with load(micro_model, chat_template="Q: {{ messages[0].content }}{{ end }}") as llm:
        [result] = llm.chat(HELLO, SEEDED, chat_template_kwargs={"end": "?"})
        assert llm.detokenize(result.prompt_token_ids) == "Q: Hello?"


@settings(max_examples=200)
@given(prompt=PROMPTS, fields=GUIDED_OR_NOT)
def test_a_stream_adds_up_to_the_answer(micro_llm, prompt, fields):
    params = SamplingParams(max_tokens=24, **fields)
    deltas = list(micro_llm.stream(prompt, params))
    [result] = micro_llm.generate(prompt, params)
    assert {delta.index for delta in deltas} == set(range(len(result.outputs)))
    for output in result.outputs:
        own = [delta for delta in deltas if delta.index == output.index]
        assert "".join(delta.text for delta in own) == output.text
        assert [token for delta in own for token in delta.token_ids] == output.token_ids
        assert [entry for delta in own for entry in delta.logprobs or ()] == (output.logprobs or [])
        assert [delta.finish_reason for delta in own] == [None] * (len(own) - 1) + [output.finish_reason]
        assert own[-1].stop_reason == output.stop_reason


def test_calls_from_several_threads_and_two_engines(llm, micro_llm):
    prompts = [f"Prompt {number}" for number in range(24)]
    expected = outputs(micro_llm.generate(prompts, SEEDED))
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda engine, prompt: engine.generate(prompt, SEEDED)[0], [llm, micro_llm] * 12, prompts)
    assert outputs(answers) == expected


def test_blocking_calls_work_inside_an_event_loop(micro_llm):
    async def notebook_cell():
        return micro_llm.generate("Hello", SEEDED)

    assert outputs(asyncio.run(notebook_cell())) == outputs(micro_llm.generate("Hello", SEEDED))


def test_ctrl_c_cancels_and_leaves_the_engine_usable(llm, micro_llm):
    def press():
        wait_until(lambda: llm.stats()["generation_tokens_total"])
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=press).start()
    with pytest.raises(KeyboardInterrupt):
        llm.generate("Hello", ENDLESS)
    assert_cut_short(llm)
    assert outputs(llm.generate("Hello", SEEDED)) == outputs(micro_llm.generate("Hello", SEEDED))


def test_closing_a_stream_frees_its_request(llm):
    stream = llm.stream("Hello", ENDLESS)
    next(stream)
    stream.close()
    assert_cut_short(llm)


def test_closing_the_engine_fails_what_is_unfinished(llm):
    stream = llm.stream("Hello", ENDLESS)
    next(stream)
    llm.close()
    for call in (lambda: list(stream), lambda: llm.generate("Hello")):
        with pytest.raises(LogitryError, match="closed"):
            call()


def test_a_dropped_engine_leaves_no_thread(micro_model):
    before = set(threading.enumerate())
    load(micro_model, threads=2).generate("Hello", SEEDED)
    gc.collect()
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_the_progress_bar_shows_only_when_wanted(micro_llm, capsys):
    micro_llm.generate("Hello", SEEDED)
    assert capsys.readouterr() == ("", "")
    micro_llm.generate("Hello", SEEDED, progress=True)
    assert "100%" in capsys.readouterr().err


def test_async_calls_equal_blocking_ones(micro_model, micro_llm):
    async def main():
        async with load(micro_model, AsyncLLM) as llm:
            results = await asyncio.gather(llm.generate("Hello", SEEDED), llm.chat(HELLO, SEEDED))
            return *map(outputs, results), "".join([delta.text async for delta in llm.stream("Hello", SEEDED)])

    plain = outputs(micro_llm.generate("Hello", SEEDED))
    assert asyncio.run(main()) == (plain, outputs(micro_llm.chat(HELLO, SEEDED)), plain[0][0].text)


@pytest.mark.parametrize("streamed", [False, True])
def test_cancelling_a_task_frees_its_request(micro_model, streamed):
    async def read(llm):
        return [delta async for delta in llm.stream("Hello", ENDLESS)]

    async def main():
        async with load(micro_model, AsyncLLM) as llm:
            task = asyncio.create_task(read(llm) if streamed else llm.generate("Hello", ENDLESS))
            await asyncio.to_thread(wait_until, lambda: llm.stats()["generation_tokens_total"])
            task.cancel()
            await asyncio.wait([task])
            assert_cut_short(llm)

    asyncio.run(main())


@pytest.mark.parametrize(
    ("config", "saying"),
    [({"num_hidden_layers": 1}, "fewer layers than the weights"), ({"eos_token_id": 10**6}, "1000000")],
)
def test_a_config_that_disagrees_with_the_weights_is_reported(micro_model, tmp_path, caplog, config, saying):
    (edited_copy(micro_model, tmp_path, **config) / "generation_config.json").unlink(missing_ok=True)
    LLM(tmp_path, threads=1).close()
    assert saying in caplog.text
