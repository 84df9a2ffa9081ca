"""What a constraint saves: forced tokens in one pass, and only the legal logits. `logprobs=0` turns both off."""

from functools import partial

from logitry import LLM, SamplingParams

from ..common import report
from ..common.llms import prompts_for
from ..common.timing import Estimate, interleave, seconds
from ..common.workloads import MODEL

SENTENCES = [" The customer asks for a refund of the last order.", " Nothing in this message needs an answer from us."]
ROWS = {
    "sentences": ("One of two sentences (forced tokens)", {"guided_choice": SENTENCES}),
    "form": (
        "A form as a regex (forced tokens)",
        {"guided_regex": r"Year of the event: \d{4}\. Number of people: \d\."},
    ),
    "digits": ("16 digits (few legal tokens)", {"guided_regex": r"\d{16}"}),
}


def main() -> None:
    arguments = report.command_line(ROWS, rounds=9).parse_args()
    rows, results = [], {}
    with LLM(MODEL, device="cpu") as llm:
        prompts = prompts_for(llm, 1, 17)
        for name in arguments.rows:
            title, fields = ROWS[name]
            params = [SamplingParams(temperature=0, logprobs=logprobs, **fields) for logprobs in (None, 0)]
            runs = [partial(llm.generate, prompts, each, progress=False) for each in params]
            if len({tuple(run()[0].outputs[0].token_ids) for run in runs}) > 1:
                raise RuntimeError("the shortcuts changed the tokens")
            quick, plain = interleave({run: partial(seconds, run) for run in runs}, arguments.rounds).values()
            rows.append([title, f"{Estimate.of(plain / quick):.2f}"])
            results[name] = {"with": quick.tolist(), "without": plain.tolist()}
    report.save("shortcuts", report.table(["One greedy request", "Times faster (95% interval)"], rows), results)


if __name__ == "__main__":
    main()
