"""Classification with a probability for each label: one beam per label, under guided_choice."""

import math

from logitry import LLM, SamplingParams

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

params = SamplingParams(
    guided_choice=[f" {label}\n" for label in LABELS],
    beam_width=len(LABELS),
    n=len(LABELS),
    length_penalty=0,  # so that a score is the log-probability of the whole label
    stop="\n",  # a label ends with its line, as in the prompt, and needs no EOS
    include_stop_str_in_output=True,
)

with LLM("HuggingFaceTB/SmolLM2-135M-Instruct") as llm:
    results = llm.generate([PROMPT.format(text) for text in TEXTS], params)

for text, result in zip(TEXTS, results, strict=True):
    total = sum(math.exp(output.score) for output in result.outputs)
    print(text)
    for output in result.outputs:
        print(f"  {math.exp(output.score) / total:6.1%}  {LABELS[output.item_index]}")
