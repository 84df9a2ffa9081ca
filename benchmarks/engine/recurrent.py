"""What recurrent state costs in Qwen3.5-0.8B's shape: forks in a beam search, and a conversation's next turn."""

from functools import partial

from ..common import report
from ..common.llms import TimedLLM, greedy, prompts_for
from ..common.timing import Estimate, interleave
from ..peers.models import QWEN_HYBRID, prepare

_PROMPTS, _WIDTH, _STEPS = 8, 5, 12
_CONVERSATION, _ANSWER, _QUESTION = 2000, 300, 40  # tokens
_THINKING_OPENERS = 4  # tokens at a prompt's end, which a template drops together with the thinking


def beam_cost(llm: TimedLLM, rounds: int, searches: int = _PROMPTS) -> Estimate:
    """Against as many greedy rows, each with a prompt of its own."""
    prompts = prompts_for(llm, searches * _WIDTH, length=10)  # so short that they all start in one step
    runs = {
        "greedy": partial(llm.step_seconds, prompts, greedy(_STEPS)),
        "beams": partial(llm.step_seconds, prompts[:searches], greedy(_STEPS, beam_width=_WIDTH)),
    }
    times = interleave(runs, rounds)
    return Estimate.of(times["beams"] / times["greedy"] - 1)


def recomputed(llm: TimedLLM, answer_tokens: int) -> dict[str, int]:
    """How many tokens that the next turn shares with the last one it computes again."""
    prompt, question = prompts_for(llm, 1, _CONVERSATION - answer_tokens)[0], prompts_for(llm, 1, _QUESTION, seed=1)[0]
    answer = llm.generate(prompt, greedy(answer_tokens), progress=False)[0].outputs[0].token_ids
    histories = {"keeps the answer": prompt + answer, "drops the thinking": prompt[:-_THINKING_OPENERS]}
    return {
        name: len(history) - llm.generate(history + question, greedy(1), progress=False)[0].num_cached_tokens
        for name, history in histories.items()
    }


def main() -> None:
    arguments = report.command_line(rounds=10).parse_args()
    with TimedLLM(str(prepare(QWEN_HYBRID))) as llm:
        cost, turns = beam_cost(llm, arguments.rounds), recomputed(llm, _ANSWER)
    lines = [f"Beams at {_PROMPTS} x {_WIDTH} cost {cost:+.1%} per step against {_PROMPTS * _WIDTH} greedy rows."]
    lines += [f"A next turn that {name} recomputes {count} tokens." for name, count in turns.items()]
    report.save("recurrent", "\n\n".join(lines), {"beam_cost": cost._asdict(), "recomputed": turns})


if __name__ == "__main__":
    main()
