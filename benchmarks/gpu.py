"""The torch backend against transformers and against the device, by default with dummy weights on CUDA."""

import random
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
import transformers

from logitry import LLM, SamplingParams

from .common import report
from .common.llms import QWEN_CONFIG, greedy, make_catalog, without_weights
from .common.timing import interleave, seconds
from .common.workloads import VOCABULARY, WORKLOADS, make_bias

STEPS = 32


class Bench:
    """Each public method returns a figure for each round."""

    def __init__(self, model: str, dummy: bool, device: str, rounds: int) -> None:
        self._model, self._dummy, self._device, self._rounds = model, dummy, device, rounds
        self._random = random.Random(0)
        options = {"load_format": "dummy" if dummy else "auto", "kv_cache_tokens": 32_768}
        options |= {"dtype": "bfloat16", "max_num_batched_tokens": 2048, "speculation": "off"}
        self._llm = LLM(model, backend="torch", device=device, **options)

    def bandwidth_share(self) -> np.ndarray:
        weights = sum(weight.nbytes for weight in self._peer.parameters())
        filler = torch.ones(weights // 4, device=self._device)
        read, step = self._turns(lambda: seconds(lambda: filler.sum().item()), self._step(1))
        return 100 * read / step

    def times_transformers(self, name: str) -> np.ndarray:
        work = WORKLOADS[name]
        params = greedy(work.new_tokens, beam_width=work.beam_width if work.beam_width > 1 else None)

        def peer() -> None:
            prompts = torch.tensor(self._prompts(work.prompts, work.prompt_tokens), device=self._device)
            settings = {"max_new_tokens": work.new_tokens, "num_beams": work.beam_width, "eos_token_id": None}
            self._peer.generate(prompts, attention_mask=torch.ones_like(prompts), do_sample=False, **settings).cpu()

        theirs, ours = self._turns(lambda: seconds(peer), partial(self._run, work.prompts, work.prompt_tokens, params))
        print(f"{name}: transformers {theirs.round(2)} s, Logitry {ours.round(2)} s")
        return theirs / ours

    def beam_cost(self) -> np.ndarray:
        plain, beams = self._turns(self._step(32), self._step(32, beam_width=5))
        return 100 * (beams / plain - 1)

    def bias_cost(self) -> np.ndarray:
        plain, biased = self._turns(self._step(32), self._step(32, logit_bias=make_bias(10_000)))
        return 1000 * (biased - plain)

    def catalog_time(self) -> np.ndarray:
        self._llm.add_catalog("items", make_catalog(1_000_000))
        params = SamplingParams(max_tokens=3, beam_width=256, n=256, guided_catalog="items")
        return 1000 * self._turns(partial(self._run, 1, 1000, params))[0]

    @cached_property
    def _peer(self) -> torch.nn.Module:
        models = transformers.AutoModelForCausalLM
        if not self._dummy:
            return models.from_pretrained(self._model, dtype=torch.bfloat16).to(self._device)
        with torch.device(self._device):
            return models.from_config(transformers.AutoConfig.from_pretrained(self._model), dtype=torch.bfloat16).eval()

    def _turns(self, *runs: Callable[[], float]) -> list[np.ndarray]:
        return list(interleave(dict(enumerate(runs)), self._rounds).values())

    def _prompts(self, count: int, length: int) -> list[list[int]]:
        return [self._random.choices(range(100, VOCABULARY), k=length) for _ in range(count)]

    def _run(self, count: int, length: int, params: SamplingParams) -> float:
        return seconds(partial(self._llm.generate, self._prompts(count, length), params, progress=False))

    def _step(self, prompts: int, **fields: object) -> Callable[[], float]:
        """A decode step's time, as the difference between two lengths of output."""
        long, short = greedy(1 + STEPS, **fields), greedy(1, **fields)
        return lambda: (self._run(prompts, 64, long) - self._run(prompts, 64, short)) / STEPS


ROWS: dict[str, tuple[str, Callable[[Bench], np.ndarray]]] = {
    "single": ("One row, % of the measured memory bandwidth", Bench.bandwidth_share),
    "batch": ("`batch`, times transformers", partial(Bench.times_transformers, name="batch")),
    "beam": ("`beam`, times transformers", partial(Bench.times_transformers, name="beam")),
    "beam-cost": ("32 prompts × width 5, % more per step than 32 greedy rows", Bench.beam_cost),
    "bias": ("A 10,000-entry bias on 32 rows, ms more per step", Bench.bias_cost),
    "catalog": ("Width 256, a prompt of 1,000 and 3 tokens over a million items, ms", Bench.catalog_time),
}


def main() -> None:
    parser = report.command_line(ROWS, rounds=9)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--model", help="Default: dummy weights in Qwen2.5-1.5B's shape.")
    given = parser.parse_args()
    with without_weights(QWEN_CONFIG) as folder:
        bench = Bench(given.model or folder, given.model is None, given.device, given.rounds)
        figures = {name: ROWS[name][1](bench) for name in given.rows}
    device = torch.device(given.device)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else report.machine()
    setting = f"{given.model or 'Dummy weights in the shape of Qwen2.5-1.5B'}, bfloat16, on {hardware}"
    rows = [(ROWS[name][0], *map("{:.3g}".format, np.percentile(each, [50, 0, 100]))) for name, each in figures.items()]
    markdown = f"{setting}, torch {torch.__version__}.\n\n{report.table(['Measure', 'Median', 'Least', 'Most'], rows)}"
    report.save(f"torch-{device.type}", markdown, {name: each.tolist() for name, each in figures.items()})


if __name__ == "__main__":
    main()
