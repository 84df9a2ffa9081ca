"""Texts that differ from seed to seed, and whose answers are no loop. Standard library only, as the peers import it."""

import functools
import importlib
import inspect
import random
import re
from pydoc_data.topics import topics

_MODULES = ("shutil", "statistics", "textwrap", "heapq", "tarfile", "quopri", "base64", "difflib", "inspect", "pydoc")
_MODULES += ("zipfile", "argparse", "tokenize", "pdb", "doctest", "gettext", "platform", "trace", "uuid", "ast")
_NOTES = [  # made up
    ("Marta Oyelaran", "senior hydrologist", "Northwater Survey Group", "Port Elizabeth", "a tide gauge", "12 March"),
    ("Tobias Lindqvist", "night editor", "Evening Courier Press", "San Sebastian", "two film scanners", "3 October"),
    ("Priya Raghunathan", "head of radiology", "Saint Brigid Hospital", "Fort Collins", "a lead apron", "28 June"),
    ("Kenji Abernathy", "bridge inspector", "Ridgeline Civil Works", "Thunder Bay", "a survey drone", "9 January"),
    ("Ines Kowalczyk", "pastry chef", "Golden Thistle Bakery", "Bad Homburg", "a spiral mixer", "17 August"),
    ("Dmitri Achterberg", "harbour pilot", "Baltic Towing Company", "New Plymouth", "a marine radio", "21 May"),
    ("Amara Villanueva", "museum registrar", "Whitcombe Art Trust", "Santa Cruz", "six display cases", "5 December"),
    ("Callum Nakashima", "forest ranger", "Highland Pine Reserve", "Alice Springs", "a trail camera", "30 April"),
    ("Yelena Okonkwo", "sound engineer", "Blue Lantern Studios", "La Rochelle", "a ribbon microphone", "14 July"),
]
_FIELDS = ("name", "job", "employer", "city", "order", "date")
EXTRACT_SCHEMA = {
    "type": "object",
    "properties": {field: {"type": "string"} for field in _FIELDS},
    "required": list(_FIELDS),
    "additionalProperties": False,
}


def chat(question: str) -> str:
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"


@functools.cache
def _functions() -> list[tuple[str, str]]:
    """The source and the first parameter of functions of about 300 tokens."""
    found = []
    for module in map(importlib.import_module, _MODULES):
        for _, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ == module.__name__ and function.__code__.co_argcount:
                found.append((inspect.getsource(function), function.__code__.co_varnames[0]))
    found = [(source, name) for source, name in dict.fromkeys(found) if 1050 < len(source) < 1350]
    return random.Random(0).sample(found, len(found))


def edit_chat(seed: int) -> str:
    """Its answer has been begun, since a small model would otherwise talk about the task."""
    source, name = _functions()[seed]
    task = f"```python\n{source}```\nWrite this code out again in full, with `{name}` renamed to `subject`."
    return chat(task) + "```python\ndef"


def extract_chat(seed: int) -> str:
    name, job, employer, city, order, date = _NOTES[seed]
    return chat(
        f"A call came in this morning from {name}, who works as {job} for {employer} in {city}. The caller had "
        f"ordered {order} some weeks ago, and was told that the delivery would come on {date}. Nothing has arrived so "
        "far, and the tracking page shows no change. We promised to ask the warehouse, and to call back before the end "
        f"of the week.\nGive the caller's {', '.join(_FIELDS)} as JSON."
    )


def language_reference() -> str:
    """The running prose of Python's language reference: its distinct paragraphs, without code, tables and headings."""
    paragraphs = (paragraph for topic in topics.values() for paragraph in topic.split("\n\n"))
    prose = (" ".join(paragraph.split()) for paragraph in paragraphs if re.fullmatch(r"(?s)[A-Z].{150,}\.", paragraph))
    return "\n\n".join(dict.fromkeys(prose))


def reference_paragraphs() -> list[str]:
    """The distinct paragraphs of Python's language reference, short ones too, without its grammar."""
    texts = dict.fromkeys(" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    return [text for text in texts if re.match("[A-Z][a-z]", text) and "::=" not in text]


def long_paragraphs() -> list[str]:
    return [text for text in reference_paragraphs() if len(text) > 200]


def prose(seed: str, paragraphs: int) -> str:
    """After a number that keeps a prefix cache from helping."""
    rng = random.Random(seed)
    return f"{rng.randrange(10**6)}. {' '.join(rng.sample(long_paragraphs(), paragraphs))}"
