"""A suite's rows as an SVG bar chart: a panel for each workload, and in it a bar for each engine."""

from html import escape

from .tables import figure
from .turns import Row

COLUMNS, PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, LINE, MARGIN = 3, 370, 154, 128, 19, 20
OURS, PEER, INK, FAINT = "#1f6feb", "#b6bec8", "#1f2328", "#656d76"


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def _panel(row: Row) -> list[str]:
    lead = f": {ratio.value:.1f}× the fastest peer" if (ratio := row.ratio()) else ""
    title = f"{row.workload.name}{', busy' if row.busy else ''}{lead}"
    parts = [_text(0, 0, title, 'font-size="13" font-weight="600"')]
    best = max(series.rate for series in row.series.values() if series.seconds)
    for place, (label, series) in enumerate(row.series.items()):
        y = (place + 1) * LINE + 2
        parts.append(_text(0, y, label))
        if series.refusal:
            parts.append(_text(LABEL_WIDTH, y, series.refusal, f'fill="{FAINT}" font-style="italic"'))
            continue
        width, colour = BAR_WIDTH * series.rate / best, PEER if place else OURS
        parts.append(f'<rect x="{LABEL_WIDTH}" y="{y - 11}" width="{width:.1f}" height="14" fill="{colour}"/>')
        parts.append(_text(LABEL_WIDTH + width + 5, y, figure(row.workload, series)))
    return parts


def chart(title: str, machine: str, rows: list[Row]) -> str:
    panel_height, top = (len(rows[0].series) + 2) * LINE, 84
    width, height = COLUMNS * PANEL_WIDTH + MARGIN, top + -(-len(rows) // COLUMNS) * panel_height - LINE
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{INK}">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        _text(MARGIN, 30, f"{title}: a longer bar is faster", 'font-size="16" font-weight="600"'),
        _text(MARGIN, 50, machine, f'fill="{FAINT}"'),
    ]
    for index, row in enumerate(rows):
        x, y = MARGIN + index % COLUMNS * PANEL_WIDTH, top + index // COLUMNS * panel_height
        parts += [f'<g transform="translate({x} {y})">', *_panel(row), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
