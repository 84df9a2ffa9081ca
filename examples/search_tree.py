"""Draws the tree of a real beam search: python examples/search_tree.py > docs/search-tree.svg"""

import sys
from html import escape

from logitry import LLM, LogitryError, SamplingParams

PROMPT = "The lighthouse keeper opened the door and"
WIDTH, STEPS = 4, 6
COLUMN, ROW, BOX, TOP = 138, 58, 104, 44  # pixels
COLOURS = {"best": "#0b62c4", "kept": "#222", "dropped": "#999"}

Beam = tuple[int, ...]


def live_beams(llm: LLM) -> list[dict[Beam, float]]:
    """Each step's beams with their sums, best first. A search cut short at a step returns that step's beams."""
    searches = [
        SamplingParams(beam_width=WIDTH, n=WIDTH, max_tokens=step, ignore_eos=True) for step in range(1, STEPS + 1)
    ]
    results = llm.generate([PROMPT] * STEPS, searches)
    return [{tuple(output.token_ids): output.cumulative_logprob for output in result.outputs} for result in results]


def drawing(llm: LLM, steps: list[dict[Beam, float]]) -> str:
    corners = {
        beam: (10 + len(beam[1:]) * COLUMN, TOP + rank * ROW) for step in steps for rank, beam in enumerate(step)
    }
    survivors = [[final[: len(beam)] == beam for final in steps[-1]] for beam in corners]
    shapes = []
    for (beam, (x, y)), leads_to in zip(corners.items(), survivors, strict=True):
        colour = COLOURS["best" if leads_to[0] else "kept" if any(leads_to) else "dropped"]
        if len(beam) > 1:
            left, top = corners[beam[:-1]]
            shapes.append(f'<path d="M{left + BOX} {top + 21}L{x} {y + 21}" stroke="{colour}"/>')
        word = escape(repr(llm.detokenize(beam[-1:]))[1:-1])
        shapes += [
            f'<rect x="{x}" y="{y}" width="{BOX}" height="42" rx="6" fill="none" stroke="{colour}"/>',
            f'<text x="{x + 8}" y="{y + 18}" fill="{colour}" font-weight="bold">{word}</text>',
            f'<text x="{x + 8}" y="{y + 35}" fill="{colour}" font-size="12">{steps[len(beam) - 1][beam]:.2f}</text>',
        ]
    size = f'width="{20 + (STEPS - 1) * COLUMN + BOX}" height="{TOP + WIDTH * ROW}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">',
            '<rect width="100%" height="100%" fill="white"/>',
            f'<text x="10" y="26" font-style="italic">{escape(PROMPT)} ...</text>',
            *shapes,
            "</svg>",
        ]
    )


if __name__ == "__main__":
    try:
        llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    except LogitryError as error:
        sys.exit(str(error))

    with llm:
        print(drawing(llm, live_beams(llm)))
