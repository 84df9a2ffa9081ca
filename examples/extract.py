"""Extraction into a pydantic class: the output always parses, and beams look for the likeliest one."""

import sys

from pydantic import BaseModel, Field

from logitry import LLM, LogitryError, SamplingParams


class Person(BaseModel):
    name: str = Field(max_length=40)
    age: int = Field(ge=0, le=120)
    city: str = Field(max_length=40)


TEXTS = [
    "Maria is 34 years old and lives in Lisbon.",
    "At 71, Kenji still cycles to work through the streets of Osaka.",
]

conversations = [[{"role": "user", "content": f"{text}\nGive the name, age and city as JSON."}] for text in TEXTS]

try:
    llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
except LogitryError as error:
    sys.exit(str(error))

with llm:
    results = llm.chat(conversations, SamplingParams(guided_json=Person, beam_width=4, length_penalty=0))

for result in results:
    print(repr(result.outputs[0].parsed))
