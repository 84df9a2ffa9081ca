"""Translates a file, a sentence a line: python examples/translate.py english.txt > german.txt"""

import sys
from pathlib import Path

from logitry import LLM, LogitryError, SamplingParams

if len(sys.argv) != 2:
    sys.exit(__doc__)
lines = Path(sys.argv[1]).read_text(encoding="utf-8-sig").splitlines()
prompts = [f"translate English to German: {line}" for line in lines if line.strip()]
try:
    llm = LLM("google-t5/t5-small")
except LogitryError as error:
    sys.exit(str(error))

with llm:
    results = iter(llm.generate(prompts, SamplingParams(beam_width=4)))
for line in lines:
    print(next(results).outputs[0].text if line.strip() else "")
