"""Measures Logitry beside other engines, and writes JSON, a table and a chart to benchmarks/results."""

from contextlib import ExitStack
from dataclasses import asdict, replace

from ..common import report
from ..common.workloads import WORKLOADS
from . import footprint
from .chart import chart
from .contenders import CTRANSLATE2, SUITES, Contender, Suite
from .tables import comparison
from .turns import Match

EVERY_ENGINE = [*SUITES["16-bit"].contenders, CTRANSLATE2]


def run_suite(name: str, suite: Suite, repeats: int, seconds: float) -> None:
    with ExitStack() as stack:
        match = Match(suite, stack)
        conditions = (False, True) if suite.competitor else (False,)
        rows = [match.measure(work, repeats, seconds, busy) for work in suite.workloads for busy in conditions]
    engines = [{"engine": set_up.label, **worker.about} for set_up, worker in match.workers.items()]
    report.save(name, comparison(rows, suite), {"engines": engines, "rows": [asdict(row) for row in rows]})
    (report.RESULTS / f"{name}.svg").write_text(chart(suite.title, report.machine(), rows), encoding="utf-8")


def main() -> None:
    suites = [*SUITES, "footprint"]
    peers = sorted({peer.name for suite in SUITES.values() for peer in suite.contenders[1:]})
    parser = report.command_line()
    parser.add_argument("--suites", nargs="+", choices=suites, default=suites)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers, help="none runs Logitry alone")
    parser.add_argument(
        "--batched-bench",
        action="append",
        default=[],
        metavar="LABEL=COMMAND",
        help="one more peer: the absolute path of a llama-batched-bench program, and its flags",
    )
    parser.add_argument("--repeats", type=int, choices=range(1, 100), default=5, metavar="N", help="least rounds")
    parser.add_argument("--seconds", type=float, default=40, help="a workload takes more rounds while this lasts")
    arguments = parser.parse_args()

    def chosen(contenders: list[Contender]) -> list[Contender]:
        return [contenders[0], *(peer for peer in contenders[1:] if peer.name in (*arguments.peers, "batched_bench"))]

    for name in arguments.suites:
        if name == "footprint":
            results = footprint.measure(chosen(EVERY_ENGINE), arguments.repeats)
            report.save(name, footprint.markdown(results), {label: asdict(one) for label, one in results.items()})
            continue
        suite = SUITES[name].joined_by(dict(each.split("=", 1) for each in arguments.batched_bench))
        if workloads := [work for work in suite.workloads if work.name in arguments.workloads]:
            print(f"{suite.title}\n", flush=True)
            narrowed = replace(suite, contenders=chosen(suite.contenders), workloads=workloads)
            run_suite(name, narrowed, arguments.repeats, arguments.seconds)


if __name__ == "__main__":
    main()
