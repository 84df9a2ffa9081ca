"""What Whisper gets wrong, here and in faster-whisper. The full sizes are --recordings 1000 --minutes 18."""

import argparse
import difflib
import random
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, cached_property
from pathlib import Path

from tokenizers import Tokenizer

from ..common import report
from ..common.memory import peak_resident_bytes
from ..encoder_decoder.tasks import ARTICLES
from .processes import FASTER_WHISPER, OURS, Engine, checkpoint
from .recordings import Recording, at_model_rate, joined, paths, spoken, wordless
from .scoring import edit_distance, share, word_errors, words

Lines = Iterator[tuple[str, str, str]]  # what is measured, in which engine, and the result
_ROWS = ("singly", "joined", "keywords", "catalogue", "wordless", "memory")
_DISTRACTORS = 100


class Trials:
    """A method for each row."""

    def __init__(self, stack: ExitStack, arguments: argparse.Namespace) -> None:
        self._arguments, self._folder = arguments, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._engine = cache(lambda name, **ways: Engine(stack, name, arguments.model, arguments.dtype, **ways))
        self._free_texts = cache(lambda name: self._engine(name).transcribe(paths(self._short)))
        self._tokenizer = Tokenizer.from_file(str(checkpoint(arguments.model) / "tokenizer.json"))

    @cached_property
    def _short(self) -> list[Recording]:
        return at_model_rate(spoken()[: self._arguments.recordings], self._folder)

    def singly(self) -> Lines:
        for name in self._arguments.engines:
            yield (
                f"Word errors in {len(self._short)} recordings",
                name,
                word_errors(self._short, self._free_texts(name)),
            )

    def joined(self) -> Lines:
        long = [joined(self._arguments.minutes, self._folder)]
        for name in self._arguments.engines:
            for label, ways in {name: {}, **({f"{name}, batched": {"batch": 8}} if name != OURS else {})}.items():
                texts = self._engine(name, **ways).transcribe(paths(long))
                yield f"Word errors in {self._arguments.minutes:g} minutes", label, word_errors(long, texts)

    def keywords(self) -> Lines:
        """Each recording that has rare words is given them, among others that it does not have."""
        chosen = [each for each in spoken() if self._rare(each.text)][: self._arguments.recordings // 2]
        pool = self._rare(" ".join([*ARTICLES, *(each.text for each in spoken())]))
        recordings, lists, rng = at_model_rate(chosen, self._folder), [], random.Random(0)
        for each in recordings:
            own = self._rare(each.text)
            listed = [*own.values(), *rng.sample([pool[word] for word in pool if word not in own], _DISTRACTORS)]
            lists.append(rng.sample(listed, len(listed)))
        for name in self._arguments.engines:
            engine, pairs = self._engine(name), zip(paths(recordings), lists, strict=True)
            helped = [engine.transcribe([path], keywords=listed)[0] for path, listed in pairs]
            for label, texts in {"without": engine.transcribe(paths(recordings)), "with": helped}.items():
                counts = map(self._rare_and_other_errors, recordings, texts)
                missed, rare, errors, others = map(sum, zip(*counts, strict=True))
                yield f"Rare words missed, {label} keywords", name, share(missed, rare)
                yield f"Errors in other words, {label} keywords", name, share(errors, others)

    def catalogue(self) -> Lines:
        """Transcripts that differ only in spelling are one item."""
        items = {" ".join(words(each.text)): each.text for each in spoken()}

        def matched(texts: list[str]) -> str:
            right = sum(words(each.text) == words(text) for each, text in zip(self._short, texts, strict=True))
            return share(right, len(texts))

        def nearest(text: str) -> str:
            return items[difflib.get_close_matches(" ".join(words(text)), items, 1, 0)[0]]

        for name in self._arguments.engines:
            if name == OURS:
                found = self._engine(name).transcribe(paths(self._short), choices=list(items.values()))
                yield f"Matched, under a list of {len(items)}", name, matched(found)
            yield "Matched, by the nearest to the free text", name, matched(list(map(nearest, self._free_texts(name))))

    def wordless(self) -> Lines:
        sounds = wordless(self._folder)
        for name in self._arguments.engines:
            texts = self._engine(name).transcribe(paths(sounds))
            invented = sum(len(re.findall(r"\w+", text)) for text in texts)
            yield f"Words in {len(sounds)} recordings that have none", name, str(invented)

    def memory(self) -> Lines:
        for minutes in (self._arguments.minutes, 10 * self._arguments.minutes):
            with ExitStack() as stack:
                engine = Engine(stack, OURS, self._arguments.model, self._arguments.dtype)
                engine.transcribe(paths([joined(minutes, self._folder)]))
                yield f"Peak memory for {minutes:g} minutes", OURS, f"{peak_resident_bytes(engine.pid) / 1e6:.0f} MB"

    def _rare(self, text: str) -> dict[str, str]:
        """Words of five letters or more that are no single token, in any case: by their normal form, as written."""
        found = {}
        for word in re.findall(r"\b[A-Za-z]{5,}\b(?!')", text):
            forms = (f" {form}" for form in (word.lower(), word.capitalize()))
            if all(len(self._tokenizer.encode(form, add_special_tokens=False)) > 1 for form in forms):
                found |= dict.fromkeys(normal, word) if len(normal := words(word)) == 1 else {}
        return found

    def _rare_and_other_errors(self, recording: Recording, text: str) -> tuple[int, int, int, int]:
        """Each count of errors, with its count of words. What is heard in a rare word's place counts once."""
        said, heard, rare = words(recording.text), words(text), self._rare(recording.text)
        wanted = Counter(word for word in said if word in rare)
        missed = (wanted - Counter(heard)).total()
        return missed, wanted.total(), edit_distance(said, heard) - missed, len(said) - wanted.total()


def main() -> None:
    parser = report.command_line()
    parser.add_argument("--rows", nargs="+", choices=_ROWS, default=_ROWS[:-1], help="All but memory, by default.")
    parser.add_argument("--engines", nargs="+", choices=[OURS, FASTER_WHISPER], default=[OURS, FASTER_WHISPER])
    parser.add_argument("--dtype", choices=["float32", "int8"], default="float32")
    parser.add_argument("--model", default="tiny", help="The size of openai/whisper.")
    parser.add_argument("--recordings", type=int, default=48, help="The row `keywords` takes half as many.")
    parser.add_argument("--minutes", type=float, default=3, help="The row `memory` also takes ten times as many.")
    arguments, lines = parser.parse_args(), []
    with ExitStack() as stack:
        trials = Trials(stack, arguments)
        for line in (line for row in arguments.rows for line in getattr(trials, row)()):
            lines.append(line)
            print(*line, sep=" | ", file=sys.stderr)
    report.save("speech-accuracy", report.table(["Measure", "Engine", "Result"], lines), lines)


if __name__ == "__main__":
    main()
