"""40 decisions about one text of 1,000 tokens, against a prefill of the text once and of each question."""

import itertools
from collections.abc import Callable

import numpy as np

from logitry.api.decisions import openai_format
from logitry.api.decisions.default_prompt import DefaultPrompt

from ..common import report
from ..common.llms import TimedLLM, greedy
from ..common.timing import Estimate, interleave, seconds
from .questions import GRANITE, cases


def main() -> None:
    parser = report.command_line(rounds=5)
    parser.add_argument("--model", default=GRANITE)
    parser.add_argument("--tokens", type=int, default=1000)
    parser.add_argument("--questions", type=int, default=40)
    arguments = parser.parse_args()
    questions = [question for case in cases() for question in case.questions][: arguments.questions]
    salts = map(str, itertools.count())  # so that no round finds the one before in the prefix cache
    with TimedLLM(arguments.model) as llm:
        text = llm.detokenize(llm.tokenize(" ".join(case.text for case in cases()) * 4)[: arguments.tokens])
        read = openai_format.read_input(text, llm._runtime.gallery()), openai_format.read_questions(questions)
        shared, branches = DefaultPrompt(llm._runtime).lay_out(*read)
        pieces = [list(shared), *(list(branch.question) for branch in branches)]
        joined = list(itertools.chain(*pieces))

        def prefill(prompts: list[list[int]]) -> Callable[[], float]:
            return lambda: seconds(lambda: llm.generate(prompts, greedy(1, cache_salt=next(salts)), progress=False))

        baselines = {
            f"One prefill of the text and the questions, {len(joined)} tokens": prefill([joined]),
            "A prefill of each apart, in which no question sees the text": prefill(pieces),
        }
        name = f"`decide`: {len(questions)} questions about {arguments.tokens} tokens"
        runs = {name: lambda: seconds(lambda: llm.decide(text, questions, cache_salt=next(salts)))} | baselines
        times = interleave(runs, arguments.rounds)
    rows = [[run, f"{np.median(times[run]):.2f}", f"{Estimate.of(times[name] / times[run]):.2f}"] for run in runs]
    report.save("decisions_speed", report.table([arguments.model, "Seconds", "`decide` over this"], rows), rows)


if __name__ == "__main__":
    main()
