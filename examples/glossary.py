"""Translation with a glossary: beam search puts each required term where it fits."""

import sys

from logitry import LLM, LogitryError, SamplingParams

GLOSSARY = {"car": "Fahrzeug", "doctor": "Mediziner", "building": "Bauwerk", "shop": "Laden", "computer": "Rechner"}
SENTENCES = [
    "The doctor parked the car behind the school.",
    "The old building has a shop on the ground floor.",
    "My computer is too slow for this work.",
]

try:
    llm = LLM("google-t5/t5-small")
except LogitryError as error:
    sys.exit(str(error))

with llm:
    for sentence in SENTENCES:
        terms = [german for english, german in GLOSSARY.items() if english in sentence]
        print(sentence)
        for title, required in ("Free", []), (", ".join(terms), terms):
            params = SamplingParams(beam_width=12, required_strings=required)
            [result] = llm.generate(f"translate English to German: {sentence}", params)
            print(f"  {title}: {result.outputs[0].text}")
