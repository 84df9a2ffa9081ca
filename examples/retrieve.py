"""Top-k retrieval from a catalogue, with and without a filter. Here it holds Python's own modules."""

import sys

from logitry import LLM, LogitryError

MODULES = sorted(name for name in sys.stdlib_module_names if not name.startswith("_"))
NEEDS = ["Regular expressions", "Shuffle a list and roll dice", "Parse command-line arguments"]

try:
    llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
except LogitryError as error:
    sys.exit(str(error))

with llm:
    llm.add_catalog("modules", MODULES, ids=MODULES)
    prompts = [f"# {need}\nimport" for need in NEEDS]
    results = llm.retrieve(prompts, "modules", k=3)
    results += llm.retrieve(prompts[-1], "modules", k=3, filter={"exclude_ids": ["argparse", "os", "sys"]})

for need, found in zip([*NEEDS, "The same, without argparse, os and sys"], results, strict=True):
    print(f"{need}: {', '.join(f'{module.text} ({module.score:.1f})' for module in found)}")
