"""What the benchmarks ask of an engine. Standard library only, because the peers' environments import it too."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from .texts import chat, edit_chat

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY = 49_152
TEMPERATURE = 0.8
TOP_P = 0.95
BIAS_SIZES = (1, 20, 100, 1_000, 10_000)

_FIELDS = {
    "name": {"type": "string"},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "city": {"type": "string"},
    "role": {"enum": ["engineer", "teacher", "doctor", "farmer"]},
    "active": {"type": "boolean"},
    "rating": {"type": "integer", "minimum": 1, "maximum": 10},
    "hobbies": {"type": "array", "items": {"type": "string"}},
    "summary": {"type": "string"},
}
SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": _FIELDS,
    "required": list(_FIELDS),
    "additionalProperties": False,
}

_SENTENCE_PARTS = (
    ("A teacher", "The old farmer", "Our doctor", "One engineer", "Her neighbour", "The mayor", "A young painter"),
    ("from Lisbon", "from Osaka", "from Nairobi", "from Lima", "from Oslo", "from Perth", "from Quebec"),
    ("repaired", "described", "sold", "photographed", "discovered", "measured", "wrote about", "borrowed"),
    ("a wooden boat", "the river bridge", "an early map", "the town clock", "a steam engine", "some rare seeds"),
    ("last winter.", "before the storm.", "with great care.", "for the museum.", "and then went home.", "twice."),
)


@dataclass(frozen=True)
class Workload:
    """Outputs have exactly `new_tokens` tokens, unless the schema ends them sooner."""

    name: str
    prompts: int
    prompt_tokens: int  # not used for chats, which keep their natural length
    new_tokens: int
    sampled: bool = False  # at TEMPERATURE and TOP_P
    bias_entries: int = 0  # with a bias, min_tokens and not ignore_eos is what fixes the length
    n: int = 1
    beam_width: int = 1  # only the best beam is returned
    json: bool = False  # chats under SCHEMA

    @property
    def rows(self) -> int:
        return self.prompts * self.n * self.beam_width

    @property
    def context(self) -> int:
        return self.prompt_tokens + self.new_tokens

    def shortened(self) -> "Workload":
        """The same rows for a few steps, to warm an engine up."""
        return replace(self, prompt_tokens=min(self.prompt_tokens, 1024), new_tokens=min(self.new_tokens, 4))

    def quartered(self) -> "Workload":
        return replace(self, prompts=math.ceil(self.prompts / 4))


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("single", 1, 64, 128),
        Workload("batch", 32, 64, 64),
        Workload("sample", 32, 64, 64, sampled=True),
        Workload("bias", 32, 64, 64, sampled=True, bias_entries=10_000),
        Workload("beam", 32, 64, 32, beam_width=5),
        Workload("wide", 1, 64, 8, beam_width=64),
        Workload("fanout", 4, 512, 32, sampled=True, n=8),
        Workload("json", 32, 64, 64, json=True),
        Workload("prefill", 1, 1024, 1),
        Workload("long", 1, 4096, 128),
        Workload("edit", 1, 512, 200),
    )
}
# Shorter, for a model of billions of weights.
ON_A_LARGE_MODEL = [
    Workload("single", 1, 16, 64),
    Workload("batch", 8, 16, 32),
    Workload("prefill", 1, 512, 1),
    Workload("long", 1, 4096, 64),
]


def make_prompts(workload: Workload, seed: int, tokenize: Callable[[str], list[int]]) -> list[list[int]]:
    """English prompts, each opening with a number of its own so that no prefix cache can help.

    They are not random ids because the cost of top-p depends on how peaked the model's distribution is.
    """
    rng = random.Random(f"{workload.name} {seed}")

    def story(sentences: int) -> str:
        words = (rng.choice(part) for _ in range(sentences) for part in _SENTENCE_PARTS)
        return f"{rng.randrange(10**7, 10**8)}. {' '.join(words)}"

    if workload.name == "edit":
        return [tokenize(edit_chat(seed))]
    if workload.json:
        return [tokenize(chat(f"{story(2)} Describe this person in JSON.")) for _ in range(workload.prompts)]
    length = workload.prompt_tokens
    return [tokenize(story(length // 8 + 1))[:length] for _ in range(workload.prompts)]


def weight_options(dtype: str) -> dict[str, str]:
    """Logitry's options for weights of a type that the peers name."""
    return {"quantization": "int8"} if dtype == "int8" else {"dtype": dtype}


def make_bias(entries: int, seed: int = 0) -> dict[int, float]:
    """Small values on random tokens, so that the text stays text."""
    rng = random.Random(seed)
    return {token: rng.uniform(-2, 2) for token in rng.sample(range(VOCABULARY), entries)}
