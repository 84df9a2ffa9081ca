"""The newest families in random 16-bit weights: against a peer, and a beam search against as many greedy rows."""

import argparse
from dataclasses import replace

from .common import report
from .common.llms import TimedLLM
from .common.workloads import Workload
from .compare.__main__ import run_suite
from .compare.contenders import LLAMACPP, LOGITRY, TRANSFORMERS, Suite
from .engine.recurrent import beam_cost
from .peers.models import NEWEST, prepare

_WORKLOADS = [Workload("single", 1, 16, 32), Workload("batch", 8, 16, 16), Workload("prefill", 1, 512, 1)]
_NOT_IN_LLAMA_CPP = {"qwen4-shape"}
_BEAM_ROUNDS = 31  # the difference is a few percent, which fewer cannot tell from the noise


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.newest", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NEWEST, default=NEWEST)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prepare", action="store_true", help="write the files, and time nothing")
    parser.add_argument("--batched-bench", action="append", default=[], metavar="LABEL=COMMAND", help="as in compare")
    arguments = parser.parse_args()
    for model in arguments.models:
        peer = replace(TRANSFORMERS, environment=None) if model in _NOT_IN_LLAMA_CPP else LLAMACPP
        suite = Suite(f"{model}, 16-bit weights", [LOGITRY, peer], _WORKLOADS, model)
        for work in _WORKLOADS:
            prepare(model, peer.set_up_for(work).form)
        if arguments.prepare:
            continue
        print(f"{suite.title}\n", flush=True)
        programs = dict(each.split("=", 1) for each in arguments.batched_bench)
        run_suite(model, suite.joined_by(programs), arguments.rounds, seconds=0)
        with TimedLLM(str(prepare(model))) as llm:
            cost = beam_cost(llm, _BEAM_ROUNDS, searches=1)
        report.save(f"{model}-beams", f"Width 5 costs {cost:+.1%} per step against 5 greedy rows.\n", cost._asdict())


if __name__ == "__main__":
    main()
