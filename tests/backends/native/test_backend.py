import os
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

from logitry import LLM, LogitryError, SamplingParams
from logitry.backends.native import library
from logitry.backends.native.compiler.target import host_target
from logitry.backends.native.constants import SPLIT
from logitry.backends.native.memory import allocate
from tests.checkpoints import save_tiny_model
from tests.engines import token_scores

PRECISIONS = [{"dtype": "float32"}, {"dtype": "bfloat16"}, {"quantization": "int8", "kv_cache_dtype": "int8"}]
TOKENS = np.random.default_rng(0).integers(3, 500, 150).tolist()


def load(model, **options):
    return LLM(model, backend="native", enable_prefix_caching=False, **options)


@pytest.fixture(scope="module", params=[None, 70], ids=["full", "sliding"])
def model(request, tmp_path_factory):
    shape = {"vocab_size": 500, "sliding_window": request.param, "max_position_embeddings": 3 * SPLIT}
    return save_tiny_model(tmp_path_factory.mktemp("model"), "mistral", **shape)


@pytest.mark.parametrize("precision", PRECISIONS, ids=str)
def test_attention_has_the_same_bits_wherever_the_prompt_ends(model, precision):
    """Three samples share the prompt's slots and have their own for the rest."""
    greedy = {"temperature": 0, "ignore_eos": True, "logprobs": 0}
    length = SPLIT + 12
    with load(model, threads=2, **precision) as llm:
        [whole] = llm.generate([7], SamplingParams(max_tokens=length, **greedy))[0].outputs
        ends = [*range(80), *range(length - 60, length)]
        prompts = [[7, *whole.token_ids[:end]] for end in ends]
        results = llm.generate(
            prompts, [SamplingParams(n=3, max_tokens=min(length - end, 9), **greedy) for end in ends]
        )
    for end, result in zip(ends, results, strict=True):
        assert [output.logprobs for output in result.outputs] == [whole.logprobs[end : end + 9]] * 3


@pytest.mark.parametrize("precision", PRECISIONS, ids=str)
def test_threads_and_rows_change_no_bit(tmp_path, precision):
    """Odd numbers of strips and threads, and more rows than a block or a chunk of logits."""
    model = save_tiny_model(tmp_path, vocab_size=500, hidden_size=200, intermediate_size=330, head_dim=72)
    answers = []
    for threads, step_tokens in ((1, 1), (2, 7), (3, 40), (5, 2000)):
        with load(model, threads=threads, max_num_batched_tokens=step_tokens, **precision) as llm:
            [result] = llm.generate(TOKENS * 3, SamplingParams(max_tokens=0, prompt_logprobs=1))
            answers.append(result.prompt_logprobs)
    assert answers[1:] == answers[:-1]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_dividing_attention_among_many_threads_changes_no_bit(model, dtype):
    """With 12 threads, tasks take single splits and slices of the beams or of a chunk."""
    answers = []
    for threads in (1, 12):
        with load(model, threads=threads, dtype=dtype, max_num_batched_tokens=110) as llm:
            [result] = llm.generate(
                (TOKENS * 4)[: 2 * SPLIT - 5], SamplingParams(beam_width=7, n=7, max_tokens=9, prompt_logprobs=0)
            )
            answers.append((result.prompt_logprobs, result.outputs))
    assert answers[0] == answers[1]


_SCORE = """
import sys
from logitry import LLM, SamplingParams
for precision in {precisions}:
    with LLM(sys.argv[1], backend="native", threads=2, **precision) as llm:
        [first] = llm.generate({tokens}, SamplingParams(beam_width=3, max_tokens=5, prompt_logprobs=0, logprobs=0))
        [again] = llm.generate({tokens} + first.outputs[0].token_ids, SamplingParams(max_tokens=0, prompt_logprobs=0))
    assert again.prompt_logprobs == first.prompt_logprobs + first.outputs[0].logprobs
    print(*(entry[token].logprob for token, entry in zip({tokens}[1:], first.prompt_logprobs[1:])))
"""


@pytest.mark.skipif(not host_target().has("avx2"), reason="this processor cannot run AVX2")
@pytest.mark.slow
def test_the_kernels_compiled_for_avx2_alone_agree(micro_model, micro_llm):
    environment = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    script = _SCORE.format(precisions=PRECISIONS, tokens=TOKENS)
    printed = subprocess.check_output([sys.executable, "-c", script, micro_model], env=environment, text=True)
    expected = token_scores(micro_llm, TOKENS)
    errors = np.abs(np.loadtxt(printed.splitlines()) - expected).mean(axis=1)
    assert (errors < [1e-5, 0.03, 0.06]).all()


def test_a_warm_start_needs_neither_numba_nor_torch(micro_model, micro_llm):
    script = "import sys, logitry; logitry.LLM(sys.argv[1], device='cpu').generate('a'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, micro_model], text=True).split()
    assert "llvmlite" in loaded and not {"numba", "torch", "transformers"} & set(loaded)


def test_a_damaged_cache_is_rebuilt_and_an_unwritable_one_done_without(tmp_path, monkeypatch, capsys):
    target = library.load_library().target
    monkeypatch.setattr(library, "_SELECTION", [])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def compiles():
        fresh = library.Library(target)
        assert fresh.tiles(fresh.formats["float32"]).all()
        return "Compiling" in capsys.readouterr().err

    assert [compiles(), compiles()] == [True, False]
    [cached] = (tmp_path / "logitry").iterdir()
    for damaged in (b"", cached.read_bytes()[:-100], cached.read_bytes()[:-1] + b"x"):
        cached.write_bytes(damaged)
        assert [compiles(), compiles()] == [True, False]
    monkeypatch.setenv("XDG_CACHE_HOME", str(cached))
    assert [compiles(), compiles()] == [True, True]


def test_idle_threads_go_to_sleep(micro_model):
    with load(micro_model, threads=3) as llm:
        llm.generate(TOKENS, SamplingParams(max_tokens=5))
        workers = {thread.native_id for thread in threading.enumerate() if thread.name.startswith("logitry")}

        def cpu_times():
            time.sleep(0.3)
            return [thread for thread in psutil.Process().threads() if thread.id in workers]

        assert len(cpu_times()) >= 3
        assert any(cpu_times() == cpu_times() for _ in range(30))


def test_a_buffer_that_no_machine_could_hold_is_refused():
    with pytest.raises(LogitryError, match="no memory"):
        allocate(2**60, np.uint8)


@pytest.mark.filterwarnings("ignore:This process")
def test_a_process_with_several_large_caches_can_fork():
    caches = [allocate(psutil.virtual_memory().total // 2, np.uint8) for _ in range(4)]
    if not (child := os.fork()):
        os._exit(len(caches))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 4


@pytest.mark.parametrize(("options", "most"), [({}, 0.02), ({"kv_cache_dtype": "int8"}, 0.1)])
def test_attention_in_integers_stays_near_float32(model, options, most):
    def logprobs(**options):
        with load(model, **options) as llm:
            return np.array(token_scores(llm, TOKENS * 2))

    exact = logprobs(dtype="float32")
    assert 0 < np.abs(logprobs(**options) - exact).mean() < most * exact.std()


def test_the_torch_backend_refuses_an_8_bit_cache_by_name(model):
    with pytest.raises(LogitryError, match="kv_cache_dtype"):
        LLM(model, backend="torch", kv_cache_dtype="int8")
