"""How often our beams are those of transformers, and with --mmlu how often the top beam is right."""

import csv
import itertools
import re
from pathlib import Path
from typing import NamedTuple

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel

from logitry import LLM, SamplingParams

from ..common import report
from ..common.workloads import MODEL

WIDTH = 5
LETTERS = ("A", "B", "C", "D")
TASKS = ("Explain what {} is.", "Write a short poem about {}.", "Give one fact about {}.", "Tell a story about {}.")
SUBJECTS = ("a volcano", "chess", "the Moon", "bread", "a violin", "democracy", "a glacier", "electricity")
QUESTIONS = [task.format(subject) for task, subject in itertools.product(TASKS, SUBJECTS)]


class Beam(NamedTuple):
    tokens: list[int]
    score: float


Searches = list[list[Beam]]  # for each prompt, best first


def our_beams(llm: LLM, prompts: list[list[int]], max_tokens: int) -> Searches:
    results = llm.generate(prompts, SamplingParams(beam_width=WIDTH, n=WIDTH, max_tokens=max_tokens))
    return [[Beam(output.token_ids, output.score) for output in result.outputs] for result in results]


def their_beams(model: PreTrainedModel, prompt: list[int], max_tokens: int) -> list[Beam]:
    """One prompt at a time, since padding would change the rounding."""
    found = model.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        max_new_tokens=max_tokens,
        num_beams=WIDTH,
        num_return_sequences=WIDTH,
        do_sample=False,
        repetition_penalty=1.0,  # some models' generation_config.json sets one
        return_dict_in_generate=True,
        output_scores=True,
    )
    lengths = (found.beam_indices >= 0).sum(1).tolist()
    rows = zip(found.sequences[:, len(prompt) :].tolist(), lengths, found.sequences_scores.tolist(), strict=True)
    return [Beam(tokens[:length], score) for tokens, length, score in rows]


def agreement(searches: Searches, reference: Searches) -> list[str]:
    pairs = [list(zip(ours, theirs, strict=True)) for ours, theirs in zip(searches, reference, strict=True)]
    same = [[one.tokens == other.tokens for one, other in pair] for pair in pairs]
    gaps = [abs(one.score - other.score) for pair in pairs for one, other in pair if one.tokens == other.tokens]
    counts = sum(map(all, same)), sum(beams[0] for beams in same)
    return [*(f"{count} of {len(same)}" for count in counts), f"{max(gaps):.1e}" if gaps else "no equal beams"]


def read_mmlu(path: Path) -> list[tuple[str, str]]:
    """Questions and right letters, from CSV rows of a question, four options and a letter, with no header."""
    questions = []
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(file)
        for row in rows:
            if not "".join(row).strip():
                continue
            if len(row) != 6 or (right := row[5].strip().upper()) not in LETTERS:
                raise SystemExit(
                    f"{path}, line {rows.line_num}: expected a question, four options and a letter, A to D"
                )
            options = [f"{letter}. {option}" for letter, option in zip(LETTERS, row[1:5], strict=True)]
            questions.append(("\n".join([row[0], *options, "Answer with the letter of the right option."]), right))
    if not questions:
        raise SystemExit(f"{path} holds no questions")
    return questions


def accuracy(llm: LLM, searches: Searches, rights: list[str]) -> str:
    """A top beam's answer is its first letter from A to D that stands alone."""
    answers = [re.findall(r"\b[A-D]\b", llm.detokenize(beams[0].tokens))[:1] for beams in searches]
    return f"{sum(answer == [right] for answer, right in zip(answers, rights, strict=True)) / len(rights):.3f}"


def main() -> None:
    parser = report.command_line()
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--max-tokens", type=int, default=32)
    parser.add_argument("--mmlu", type=Path, help="a CSV file in MMLU's format, whose questions are then the prompts")
    arguments = parser.parse_args()
    questions, rights = zip(*read_mmlu(arguments.mmlu), strict=True) if arguments.mmlu else (QUESTIONS, ())

    found: dict[str, Searches] = {}
    accuracies = []
    for dtype in ("float32", "bfloat16"):
        with LLM(arguments.model, device="cpu", dtype=dtype) as llm:
            prompts = [llm.render_chat([{"role": "user", "content": question}]) for question in questions]
            ours = found[f"Logitry {dtype}"] = our_beams(llm, prompts, arguments.max_tokens)
            model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype)
            theirs = found[f"transformers {dtype}"] = [their_beams(model, ids, arguments.max_tokens) for ids in prompts]
            if rights:
                accuracies.append([dtype, accuracy(llm, ours, list(rights)), accuracy(llm, theirs, list(rights))])

    compared = [
        ("Logitry float32", "transformers float32"),
        ("Logitry bfloat16", "transformers bfloat16"),
        ("Logitry bfloat16", "transformers float32"),
        ("transformers bfloat16", "transformers float32"),
    ]
    rows = [[one, other, *agreement(found[one], found[other])] for one, other in compared]
    header = ["Beams of", "Against", f"All {WIDTH} the same, in order", "Top beam the same", "Largest gap in score"]
    markdown = report.table(header, rows)
    if rights:
        markdown += "\n" + report.table(["Accuracy of the top beam", "Logitry", "transformers"], accuracies)
    report.save("beam_match_mmlu" if rights else "beam_match", markdown, rows + accuracies)


if __name__ == "__main__":
    main()
