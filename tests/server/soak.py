"""Every kind of model and control under load, with clients that leave. `make soak` runs it."""

import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings

from tests.encoder_decoder import tiny
from tests.models.tiny import save_case
from tests.server.serving import serving, unread, wait_until
from tests.strategies import EVERYTHING, PROMPTS

SECONDS = float(os.environ.get("SOAK_SECONDS", 60))  # for each model
TIGHT = ["--max-num-seqs", 24, "--kv-cache-tokens", 700, "--max-num-batched-tokens", 48, "--threads", 2]


@pytest.fixture(scope="module")
def bodies():
    found = []

    @settings(max_examples=200)
    @given(prompt=PROMPTS, fields=EVERYTHING)
    def collect(prompt, fields):
        body = {"prompt": [7, 8, 9] * (len(found) % 9) + prompt, "max_tokens": 24, "temperature": None} | fields
        found.append({name: value for name, value in body.items() if name != "logits_processors"})

    collect()
    return found


def outcome(response):
    return response.json().get("choices") or response.json()["error"]


@pytest.mark.parametrize("kind", ["qwen3_vl", "gemma3", "qwen3_moe", "qwen3_5", "lfm2_moe", "bart"])
def test_each_answer_equals_its_lone_run(kind, bodies, micro_model, tmp_path):
    model = tiny.saved(tiny.tiny_model(kind, vocab_size=500), tmp_path) if kind == "bart" else save_case(kind, tmp_path)
    flags = ["--tokenizer", micro_model]
    with serving(model, *flags, "--speculation", "off", "--no-enable-prefix-caching") as lone:
        expected = [outcome(lone.post(**body)) for body in bodies]
    assert sum(isinstance(each, list) for each in expected) > len(bodies) / 2, expected[:5]

    def client(seed):
        rng, answers = random.Random(seed), 0
        while time.monotonic() < end:
            place = rng.randrange(len(bodies))
            if rng.random() < 0.3:
                with unread(server, **bodies[place], stream=rng.random() < 0.5):
                    time.sleep(rng.expovariate(30))
            else:
                assert outcome(server.post(**bodies[place])) == expected[place], json.dumps(bodies[place])
                answers += 1
        return answers

    with serving(model, *flags, *TIGHT) as server, ThreadPoolExecutor(32) as clients:
        end = time.monotonic() + SECONDS
        answers = sum(clients.map(client, range(32)))
        wait_until(server.is_idle)
        counts = {name: int(server.metric(name)) for name in ("preemptions_total", "tokens_accepted_total")}
        print(f"\n{kind}: {answers} answers, {server.log().count(' 499 ')} clients left, {counts}")
        assert answers and not server.metric("state_bytes_used") and "Traceback" not in server.log()
