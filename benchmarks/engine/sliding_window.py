"""What a sliding window's attention costs as the context grows."""

from functools import partial

from ..common import report
from ..common.llms import TimedLLM, greedy, without_weights
from ..common.timing import Estimate, interleave

WINDOW, LONG = 512, 8192
# Gemma 3 1B's attention in sliding layers alone, with so little else that attention is most of a step.
_SLIDING_ONLY = {
    "model_type": "gemma3_text",
    "num_hidden_layers": 8,
    "layer_types": ["sliding_attention"] * 8,
    "sliding_window": WINDOW,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "hidden_size": 64,
    "intermediate_size": 64,
    "vocab_size": 256,
}


def main() -> None:
    rounds, lines = report.command_line(rounds=21).parse_args().rounds, []
    with without_weights(_SLIDING_ONLY) as folder, TimedLLM(folder, load_format="dummy") as llm:
        for rows in (1, 8):
            prompts = {length: [[row] * length for row in range(rows)] for length in (WINDOW, LONG)}
            runs = {length: partial(llm.step_seconds, each, greedy(64)) for length, each in prompts.items()}
            for each in prompts.values():
                llm.generate(each, greedy(1), progress=False)
            seconds = interleave(runs, rounds)
            short, long = (f"{1e3 * Estimate.of(seconds[length]).value:.2f} ms" for length in prompts)
            lines.append([str(rows), short, long, f"{Estimate.of(seconds[LONG] / seconds[WINDOW]):.2f}"])
    header = ["Rows", f"A step at {WINDOW}", f"At {LONG:,}", "Ratio (95% interval)"]
    report.save("sliding_window", report.table(header, lines), lines)


if __name__ == "__main__":
    main()
