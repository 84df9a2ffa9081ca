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

# With length_penalty=0, a score is the log-probability of the whole label.
params = SamplingParams(guided_choice=LABELS, beam_width=len(LABELS), n=len(LABELS), length_penalty=0)
question = f"Is this about {', '.join(LABELS[:-1])} or {LABELS[-1]}?"
conversations = [[{"role": "user", "content": f"{text}\n{question}"}] for text in TEXTS]

with LLM("HuggingFaceTB/SmolLM2-135M-Instruct") as llm:
    results = llm.chat(conversations, params)

for text, result in zip(TEXTS, results, strict=True):
    total = sum(math.exp(output.score) for output in result.outputs)
    print(text)
    for output in result.outputs:
        print(f"  {math.exp(output.score) / total:6.1%}  {LABELS[output.item_index]}")
