"""The effect of `num_scheduler_steps` and `overlap` on a decode step."""

from contextlib import ExitStack
from functools import partial
from itertools import product

import numpy as np

from . import report
from .timing import Estimate, TimedLLM, greedy, interleave, prompts_for

MODES = list(product((1, 4, 16), (False, True)))  # num_scheduler_steps, overlap
NEW_TOKENS = 17
ROWS = {
    "single": ("1 row", 1, greedy(NEW_TOKENS)),
    "batch": ("32 rows", 32, greedy(NEW_TOKENS)),
    "beam": ("8 prompts × width 5", 8, greedy(NEW_TOKENS, beam_width=5)),
}


def main() -> None:
    arguments = report.arguments(__doc__, ROWS, rounds=9)
    columns, results = [], {}
    with ExitStack() as stack:
        engines = [stack.enter_context(TimedLLM(num_scheduler_steps=steps, overlap=on)) for steps, on in MODES]
        for name in arguments.rows:
            _, count, params = ROWS[name]
            prompts = prompts_for(engines[0], count)
            runs = {llm: partial(llm.step_seconds, prompts, params) for llm in engines}
            plain, *others = times = list(interleave(runs, arguments.rounds).values())
            columns.append(
                [f"{np.median(plain) * 1e3:.2f} ms", *(f"{Estimate.of(t / plain - 1):+.1%}" for t in others)]
            )
            results[name] = {str(mode): values.tolist() for mode, values in zip(MODES, times, strict=True)}
    header = ["`num_scheduler_steps`", "`overlap`", *(ROWS[name][0] for name in arguments.rows)]
    rows = ([steps, "on" if on else "off", *cells] for (steps, on), *cells in zip(MODES, *columns, strict=True))
    report.save("scheduling", report.table(header, rows), results)


if __name__ == "__main__":
    main()
