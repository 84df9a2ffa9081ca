"""Classification with a probability for each label."""

import sys

from logitry import LLM, LogitryError

LABELS = ["sport", "cooking", "politics", "space travel"]
TEXTS = [
    "The striker scored twice in the second half.",
    "Simmer the onions in butter until they are soft.",
    "The senate passed the budget by two votes.",
    "The rocket carried four astronauts into orbit.",
]
PROMPT = """Text: The violins come in after the first chorus.
Topic: music

Text: Take two tablets a day until the fever is gone.
Topic: medicine

Text: {}
Topic:"""

try:
    llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
except LogitryError as error:
    sys.exit(str(error))

with llm:
    results = llm.rank([PROMPT.format(text) for text in TEXTS], LABELS)

for text, ranked in zip(TEXTS, results, strict=True):
    print(text)
    for label in ranked:
        print(f"  {label.probability:6.1%}  {label.text}")
