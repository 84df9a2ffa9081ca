"""A few requests on a small model, each with its controls, its answers and its speed."""

import sys
import time
from typing import Any

from logitry import LLM, LogitryError, SamplingParams

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def show(llm: LLM, title: str, question: str, **controls: Any) -> None:
    print(f"\n== {title}\nPrompt:   {question}")
    print("Controls:", ", ".join(f"{name}={value!r}" for name, value in controls.items()))
    start = time.perf_counter()
    [result] = llm.chat([{"role": "user", "content": question}], SamplingParams(**controls), progress=False)
    seconds = time.perf_counter() - start
    for output in result.outputs:
        score = "" if output.score is None else f"  (score {output.score:.2f})"
        print(f"Answer:   {' '.join(output.text.split())}{score}")
    tokens = sum(len(output.token_ids) for output in result.outputs)
    print(f"Speed:    {tokens} tokens in {seconds:.2f} s, {tokens / seconds:.0f} a second with the prompt included")


def main() -> None:
    print(f"Loading {MODEL}")
    try:
        llm = LLM(MODEL)
    except LogitryError as error:
        sys.exit(str(error))

    with llm:
        [paris] = llm.tokenize(" Paris")
        show(llm, "Greedy", "What is a lighthouse for?", temperature=0, max_tokens=60)
        sampling = {"n": 3, "temperature": 0.8, "top_p": 0.95, "seed": 1, "stop": ".", "max_tokens": 40}
        show(llm, "Three samples of one prompt", "Describe the sea in one sentence.", **sampling)
        fields = {"name": {"type": "string", "maxLength": 20}, "age": {"type": "integer", "minimum": 0, "maximum": 120}}
        schema = {"type": "object", "properties": fields, "required": list(fields)}
        show(llm, "A JSON schema", "Maria is 34 years old. Describe her in JSON.", guided_json=schema)
        show(
            llm,
            f"Beams, a regex, min_tokens and a bias against token {paris} (' Paris'), in one request",
            "Which city should I visit in France?",
            beam_width=8,
            n=3,
            guided_regex=r"You should visit [A-Z][a-z]+(, [a-z]+( [A-Za-z]+){2,12})?\.",
            min_tokens=10,
            logit_bias={paris: -100},
            max_tokens=40,
        )


if __name__ == "__main__":
    main()
