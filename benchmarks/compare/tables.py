"""A suite's rows as Markdown."""

from statistics import median

from ..common.report import table
from ..common.workloads import Workload
from .contenders import FASTEST, Suite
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
    return series.refusal or figure(work, series) + (" (1 run)" if len(series.seconds) == 1 else "")


def _lead(row: Row, rival: str) -> str:
    if not (ratio := row.ratio(rival)):
        return ""
    interval = f" ({ratio.low:.2f} to {ratio.high:.2f})" if ratio.low < ratio.high else ""
    return f"**{ratio.value:.2f}**{interval}"


def comparison(rows: list[Row], suite: Suite) -> str:
    """Beside a busy process, the quiet rows get no ratio, since another suite measures that."""
    labels = {FASTEST: FASTEST} | {contender.name: contender.label for contender in suite.contenders[:0:-1]}
    rivals = [rival for rival in suite.rivals if rival in labels]
    header = ["Workload", *rows[0].series, "Rounds", *(f"Times {labels[rival]}" for rival in rivals)]
    lines = []
    for row in rows:
        name, is_compared = row.workload.name, row.busy or not suite.competitor
        cells = [_cell(row.workload, series) for series in row.series.values()]
        leads = [_lead(row, rival) if is_compared else "" for rival in rivals]
        lines.append([f"`{name}`{', busy' if row.busy else ''}", *cells, len(row.ours.seconds), *leads])
    return table(header, lines)
