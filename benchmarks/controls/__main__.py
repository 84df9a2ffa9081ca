"""What a control adds to a decode step, against plain decoding of as many rows at the same context lengths."""

import random
import string
from dataclasses import dataclass
from functools import partial

import numpy as np

from logitry import SamplingParams

from ..common import report
from ..common.llms import TimedLLM, greedy, make_catalog, prompts_for
from ..common.timing import Estimate, interleave
from ..common.workloads import BIAS_SIZES, SCHEMA, TEMPERATURE, TOP_P, make_bias

NEW_TOKENS = 17  # 16 timed steps, which hold one scheduler pass
REGEX = "( [A-Za-z]+[,.]?){100}"


@dataclass(frozen=True, eq=False)
class Run:
    title: str
    prompts: int
    params: SamplingParams
    prompt_tokens: int = 64


@dataclass(frozen=True)
class Case:
    control: Run
    plain: Run


def _run(title: str, prompts: int = 32, new_tokens: int = NEW_TOKENS, **fields: object) -> Run:
    return Run(title, prompts, greedy(new_tokens, **fields))


def _words(count: int) -> list[str]:
    rng = random.Random(0)
    return ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 9))) for _ in range(count)]


def _steering(rows32: Run, beams: Run) -> dict[str, Case]:
    long = Run("8 greedy rows after 2,000 tokens", 8, greedy(NEW_TOKENS), 2000)
    dry = Run("DRY over 2,000 tokens", 8, greedy(NEW_TOKENS, dry_multiplier=0.8, dry_penalty_last_n=-1), 2000)
    required = ["river", "yellow", "window", "music", "seven"]
    unsaid = [f"{word}zq" for word in _words(10_000)]
    diverse = {"num_beam_groups": 5, "diversity_penalty": 1}
    return {
        "words": Case(_run("10,000 banned words that do not come up", banned_words=unsaid), rows32),
        "banned": Case(_run("10,000 banned strings", banned_strings=_words(10_000)), rows32),
        "phrases": Case(
            _run("1,000 biased phrases, with their false starts", phrase_bias=dict.fromkeys(_words(1000), 1)), rows32
        ),
        "dry": Case(dry, long),
        "required": Case(_run("5 required strings", beam_width=5, required_strings=required), beams),
        "diverse": Case(_run("Diverse beams", beam_width=5, **diverse), beams),
        "stochastic": Case(_run("Stochastic beams", beam_width=5, beam_sampling=True, temperature=1), beams),
        "processor": Case(
            _run("A processor that does nothing", logits_processors=[lambda prompt, output, row: row]), rows32
        ),
    }


def _prompting(rows32: Run, beams: Run) -> dict[str, Case]:
    drawn = {"temperature": TEMPERATURE, "top_p": TOP_P}
    guided = {"negative_prompt": list(range(1000, 1064)), "guidance_scale": 2}  # as long as the prompts
    return {
        "watermark": Case(_run("A watermark", watermark_key="key", **drawn), _run("32 rows that draw", **drawn)),
        "guidance": Case(_run("Guidance, 16 prompts", 16, **guided), rows32),
        "guidance-beam": Case(_run("Guidance, 16 prompts × width 5", 16, beam_width=5, **guided), beams),
        "healing": Case(_run("Token healing", token_healing=True), rows32),
    }


def cases() -> dict[str, Case]:
    rows32, rows160 = _run("32 greedy rows"), _run("160 greedy rows", 160)
    drawn = {"temperature": TEMPERATURE, "top_k": 50, "top_p": TOP_P, "min_p": 0.02}
    at_least = {"min_tokens": NEW_TOKENS, "ignore_eos": False}
    together = {"beam_width": 5, "guided_regex": REGEX, "logit_bias": make_bias(10_000), **at_least}
    beams = _run("Beam search, 32 prompts × width 5", beam_width=5)
    everything = _run("Bias, `min_tokens`, a regex and beams", **together)
    catalog = _run("A catalogue of a million items, width 256", 1, 3, beam_width=256, guided_catalog="items")
    return {
        "sampling": Case(_run("Temperature, top-k, top-p and min-p", **drawn), rows32),
        **{
            f"bias-{size}": Case(_run(f"A bias of size {size:,}", logit_bias=make_bias(size)), rows32)
            for size in BIAS_SIZES
        },
        "min-tokens": Case(_run("`min_tokens`", **at_least), rows32),
        "bias-min-tokens": Case(
            _run("A bias of size 10,000 and `min_tokens`", logit_bias=make_bias(10_000), **at_least), rows32
        ),
        "json": Case(_run("A JSON schema", guided_json=SCHEMA), rows32),
        "best-of": Case(_run("`best_of` = 5, 32 prompts", best_of=5, temperature=TEMPERATURE), rows160),
        "beam": Case(beams, rows160),
        "beam-32": Case(beams, rows32),
        "together": Case(everything, rows160),
        "together-beam": Case(everything, beams),
        "catalog": Case(catalog, _run("The same search, unconstrained", 1, 3, beam_width=256)),
        **_steering(rows32, beams),
        **_prompting(rows32, beams),
    }


def measure(chosen: dict[str, Case], rounds: int) -> dict[str, tuple[float, Estimate]]:
    """For each case, the seconds of a plain step and the share that the control adds."""
    results = {}
    with TimedLLM() as llm:
        if "catalog" in chosen:
            llm.add_catalog("items", make_catalog(1_000_000))
        runs = [run for case in chosen.values() for run in (case.control, case.plain)]
        prompts = {run: prompts_for(llm, run.prompts, run.prompt_tokens) for run in runs}
        times = interleave({run: partial(llm.step_seconds, prompts[run], run.params) for run in runs}, rounds)
    for name, case in chosen.items():
        results[name] = float(np.median(times[case.plain])), Estimate.of(times[case.control] / times[case.plain] - 1)
    return results


def main() -> None:
    known = cases()
    arguments = report.command_line(known, rounds=15).parse_args()
    results = measure({name: known[name] for name in arguments.rows}, arguments.rounds)
    rows = []
    for name, (plain_seconds, extra) in results.items():
        case = known[name]
        rows.append([case.control.title, case.plain.title, f"{plain_seconds * 1e3:.1f} ms", f"{extra:+.1%}"])
    header = ["Control", "Against", "Its step", "Extra time (95% interval)"]
    report.save("controls", report.table(header, rows), results)


if __name__ == "__main__":
    main()
