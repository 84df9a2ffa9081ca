"""A suite's rows as Markdown."""

from statistics import median

from ..report import table
from ..workloads import Workload
from .turns import Row, Series


def spread(values: list[float]) -> str:
    """Half the range, as a share of the median."""
    return f"±{(max(values) - min(values)) / 2 / median(values):.0%}" if len(values) > 1 else "(1 run)"


def figure(work: Workload, series: Series) -> str:
    """Seconds where most of the work is not the tokens returned, and a rate otherwise."""
    if work.beam_width > 1 or work.prompt_tokens > 4 * work.new_tokens > 4:
        return f"{median(series.seconds):.2f} s"
    return f"{series.rate:,.{0 if series.rate >= 100 else 1}f} tok/s"


def _cell(work: Workload, series: Series) -> str:
    return series.refusal or f"{figure(work, series)} {spread(series.rates)}"


def comparison(rows: list[Row], targets: dict[str, float]) -> str:
    header = ["Workload", *rows[0].series, "Times the fastest peer", *(["Target"] if targets else [])]
    lines = []
    for row in rows:
        name, ratio = row.workload.name, row.ratio
        line = [f"`{name}`{', busy' if row.busy else ''}", *(_cell(row.workload, s) for s in row.series.values())]
        line.append(f"**{ratio:.2f}**" if ratio else "no peer")
        if targets:
            line.append(f"{targets[name]}{', missed' if ratio and ratio < targets[name] else ''}")
        lines.append(line)
    return table(header, lines)
