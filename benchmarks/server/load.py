"""The server under load on loopback: mixed streams that drop, throughput, huge bodies, and a second model."""

import asyncio
import itertools
import json
import sys
import time
from typing import Any

import numpy as np

from logitry import LLM, SamplingParams
from logitry.service.bodies.limits import MAX_BODY_BYTES, MAX_PROMPTS

from ..common import report
from ..common.workloads import MODEL, VOCABULARY, Workload, make_bias, make_prompts
from .client import Reply, Server, answer_all, ask, post, serving

STREAMS = Workload("streams", 200, 12, 16)
THROUGHPUT = Workload("throughput", 64, 16, 48)
ONE_ROW = Workload("one row", 1, 16, 256)
KV_CACHE_TOKENS = 16_384  # small, so that the prefix cache does not pass for a leak while it fills
FLAGS = ("--speculation", "off", "--kv-cache-tokens", str(KV_CACHE_TOKENS))
MIXES: list[dict[str, Any]] = [
    {"temperature": 0},
    {"temperature": 0.8, "top_p": 0.95, "logprobs": 5},
    {"logit_bias": make_bias(1000), "min_tokens": 8, "stop": ["."]},
    {"n": 2, "frequency_penalty": 0.5},
    {"guided_regex": "( [a-z]+){20}"},
    {"beam_width": 3, "repetition_penalty": 1.2},
]


def ask_all(server: Server, bodies: list[dict[str, Any]], dropped: range) -> list[Reply]:
    async def gathered() -> list[Reply]:
        limits = [STREAMS.new_tokens // 2 if place in dropped else sys.maxsize for place in range(len(bodies))]
        return await asyncio.gather(*map(ask, itertools.repeat(server), bodies, limits))

    return asyncio.run(gathered())


def answer_at_once(server: Server, bodies: list[dict[str, Any]]) -> float:
    return answer_all([(server, body) for body in bodies], clients=len(bodies))


def kv_tokens_left(server: Server) -> int:
    time.sleep(0.5)
    return int(server.metric("kv_tokens_used"))


def spread(seconds: list[float]) -> str:
    return "median {:.0f} ms, 99th percentile {:.0f} ms".format(*1000 * np.percentile(seconds, [50, 99]))


def streams(server: Server, llm: LLM, rounds: int) -> dict[str, str]:
    """Each round sends the same requests at once, and the halves take turns to be dropped."""
    prompts, places = make_prompts(STREAMS, 0, llm.tokenize), range(STREAMS.prompts)
    controls = [MIXES[seed % len(MIXES)] | {"seed": seed, "max_tokens": STREAMS.new_tokens} for seed in places]
    results = llm.generate(prompts, [SamplingParams(**each) for each in controls], progress=False)
    bodies = [each | {"prompt": prompt, "stream": True} for prompt, each in zip(prompts, controls, strict=True)]
    failed = wrong = 0
    first, later, memory, left = [], [], [], []
    halves = [places[: len(places) // 2], places[len(places) // 2 :]]
    for dropped in itertools.islice(itertools.cycle(halves), rounds):
        for place, reply in enumerate(ask_all(server, bodies, dropped)):
            expected = [output.text for output in results[place].outputs]
            failed += reply.status != 200
            wrong += not all(map(str.startswith if place in dropped else str.__eq__, expected, reply.texts))
            times = reply.token_times
            first += times[:1]
            later += [(times[-1] - times[0]) / (len(times) - 1)] if len(times) > 1 else []
        left.append(kv_tokens_left(server))
        memory.append(server.process.memory_info().rss // 10**6)
    return {
        "Streams, refused or failed, unlike the library's": f"{rounds * len(bodies)}, {failed}, {wrong}",
        "`kv_tokens_used` after each round": ", ".join(map(str, left)),
        "Resident MB after each round": ", ".join(map(str, memory)),
        "Time to first token": spread(first),
        "Time per token": spread(later),
    }


def throughput(server: Server, llm: LLM, rounds: int) -> dict[str, str]:
    controls = {"temperature": 0, "max_tokens": THROUGHPUT.new_tokens, "ignore_eos": True}
    seeds = itertools.count(1)

    def seconds(stream: bool | None) -> tuple[float, float]:
        """On the clock, and with the client's CPU time given back to the cores. `None` asks the library."""
        prompts = make_prompts(THROUGHPUT, next(seeds), llm.tokenize)
        start, cpu = time.perf_counter(), time.process_time()
        if stream is None:
            llm.generate(prompts, SamplingParams(**controls), progress=False)
        else:
            answer_at_once(server, [controls | {"prompt": prompt, "stream": stream} for prompt in prompts])
        wall = time.perf_counter() - start
        return wall, wall - (0 if stream is None else (time.process_time() - cpu) / report.THREADS)

    library, *others = np.array([list(map(seconds, (None, False, True))) for _ in range(rounds + 1)][1:]).swapaxes(0, 1)
    rows = {"Library": f"{THROUGHPUT.prompts * THROUGHPUT.new_tokens / np.median(library):.0f} tokens/s"}
    for name, times in zip(("Unstreamed", "Streamed"), others, strict=True):
        raw, share = (library / times).T
        rows[name] = (
            f"{np.median(share):.0%} of the library ({share.min():.0%} to {share.max():.0%}); "
            f"{np.median(raw):.0%} with the client's CPU time left in"
        )
    return rows


def huge(server: Server, _: LLM, rounds: int) -> dict[str, str]:
    """The longest wait of a stream while another request is parsed. `max_tokens` is 0, so nothing is computed."""
    cases = {
        "2,048 prompts of 8,000 ids": (200, {"prompt": [[7] * 8000] * MAX_PROMPTS}),
        "A bias on every token": (200, {"prompt": "a", "logit_bias": make_bias(VOCABULARY)}),
        "32 MiB of text, refused": (400, {"prompt": "a " * (MAX_BODY_BYTES // 2 - 20)}),
    }

    async def longest_wait(expected: int, fields: dict[str, Any]) -> float:
        body = json.dumps(fields | {"max_tokens": 0}, separators=(",", ":")).encode()
        endless = {"prompt": "a", "max_tokens": 8000, "ignore_eos": True, "stream": True}
        _, reader, stream = await post(server, json.dumps(endless).encode())
        await reader.readline()
        sending, times = asyncio.create_task(post(server, body)), [time.perf_counter()]
        while not sending.done():
            await reader.readline()
            times.append(time.perf_counter())
        status, _, other = sending.result()
        stream.close()
        other.close()
        if status != expected:
            raise RuntimeError(f"the status is {status}, not {expected}")
        return max(np.diff(times))

    waits = {name: max(asyncio.run(longest_wait(*case)) for _ in range(rounds)) for name, case in cases.items()}
    return {name: f"held up a stream for at most {1000 * wait:.0f} ms" for name, wait in waits.items()}


def neighbour(lone: Server, llm: LLM, rounds: int) -> dict[str, str]:
    """A server with two copies of the model against one with one, on the same requests. They take turns to go first."""
    seeds, rows = itertools.count(1000), {}

    def speed_ratio(work: Workload, models: list[str], order: int) -> float:
        """The lone server does each model's requests in turn."""
        controls = {"temperature": 0, "max_tokens": work.new_tokens, "ignore_eos": True}
        sets = {
            name: [controls | {"prompt": p} for p in make_prompts(work, next(seeds), llm.tokenize)] for name in models
        }
        named = [body | {"model": name} for name, bodies in sets.items() for body in bodies]
        runs = [
            lambda: sum(answer_at_once(lone, bodies) for bodies in sets.values()),
            lambda: answer_at_once(pair, named),
        ]
        alone, beside = [run() for run in runs[::order]][::order]
        return alone / beside

    with serving(*FLAGS, others=[f"other={MODEL}"]) as pair:
        cases = {"beside an idle model": [MODEL], "for each of two busy models": [MODEL, "other"]}
        for work, (case, models) in itertools.product((ONE_ROW, THROUGHPUT), cases.items()):
            ratios = [speed_ratio(work, models, (-1) ** number) for number in range(rounds + 1)][1:]
            rows[f"{work.prompts} at once, {case}"] = (
                f"{np.median(ratios):.1%} of a lone model's tokens/s in all ({min(ratios):.0%} to {max(ratios):.0%})"
            )
    return rows


def main() -> None:
    parts = {"streams": streams, "throughput": throughput, "huge": huge, "neighbour": neighbour}
    arguments = report.command_line(parts, rounds=10).parse_args()
    with (
        LLM(MODEL, device="cpu", speculation="off", kv_cache_tokens=KV_CACHE_TOKENS) as llm,
        serving(*FLAGS) as server,
    ):
        for name in arguments.rows:
            rows = parts[name](server, llm, arguments.rounds)
            report.save(f"load-{name}", report.table([f"{arguments.rounds} rounds", "Result"], rows.items()), rows)


if __name__ == "__main__":
    main()
