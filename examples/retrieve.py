"""Top-k retrieval: beams over a catalogue return its likeliest distinct items. Here it holds Python's own modules."""

import sys

from logitry import LLM, SamplingParams

MODULES = sorted(name for name in sys.stdlib_module_names if not name.startswith("_"))
NEEDS = ["Regular expressions", "Shuffle a list and roll dice", "Parse command-line arguments"]

params = SamplingParams(
    guided_catalog="modules", beam_width=16, n=3, length_penalty=0, stop="\n", include_stop_str_in_output=True
)

with LLM("HuggingFaceTB/SmolLM2-135M-Instruct") as llm:
    # An item is spelled exactly as given, so it carries the space that follows "import", and ends its line.
    llm.add_catalog("modules", [f" {name}\n" for name in MODULES])
    results = llm.generate([f"# {need}\nimport" for need in NEEDS], params)

for need, result in zip(NEEDS, results, strict=True):
    found = ", ".join(f"{MODULES[output.item_index]} ({output.score:.1f})" for output in result.outputs)
    print(f"{need}: {found}")
