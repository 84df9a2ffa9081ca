"""The default prompt against transformers' own, and against asking with the options in both orders. In int8."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from logitry import LLM
from logitry.api.decisions import openai_format
from logitry.api.decisions.decision import Decision
from logitry.api.decisions.default_prompt import DefaultPrompt
from logitry.api.decisions.own_prompt import OwnPrompt
from logitry.api.decisions.questions import CHOICE, PREDICATE, SCORE, TypedQuestion

from ..common import report
from ..common.workloads import MODEL
from .questions import GRANITE, Case, cases

HEADER = ["Model", "Prompt", "Right", "Predicates", "Choices", "Scores", "Log loss", "First choice taken"]


def answers(
    llm: LLM,
    listed: list[Case],
    prompt: DefaultPrompt | OwnPrompt,
    changed: Callable[[TypedQuestion], TypedQuestion] = lambda q: q,
) -> list[np.ndarray]:
    found = []
    for case in listed:
        questions = list(map(changed, openai_format.read_questions(case.questions)))
        subject = openai_format.read_input(case.text, llm._runtime.gallery())
        decision = Decision(llm._runtime, subject, questions, prompt=prompt)
        llm._run(decision.requests)
        found += decision.probabilities()
    return found


def backwards(question: TypedQuestion) -> TypedQuestion:
    return question._replace(options=question.options[::-1])


def figures(listed: list[Case], found: list[np.ndarray]) -> list[str]:
    kinds = np.array([question["type"] for case in listed for question in case.questions])
    right, taken = np.concatenate([case.right for case in listed]), np.array([each.argmax() for each in found])
    groups = [kinds == kinds, *(kinds == kind for kind in (PREDICATE, CHOICE, SCORE))]
    loss = -np.mean([np.log(each[place]) for each, place in zip(found, right, strict=True)])
    first = f"{np.sum(taken[kinds == CHOICE] == 0)}, where {np.sum(right[kinds == CHOICE] == 0)} are right"
    return [*(f"{np.sum((taken == right)[group])} of {group.sum()}" for group in groups), f"{loss:.2f}", first]


def measure(model: str, listed: list[Case]) -> list[list[str]]:
    with LLM(model, quantization="int8", max_model_len=2048) as llm, tempfile.TemporaryDirectory() as no_files:
        default = DefaultPrompt(llm._runtime)
        found = {"transformers'": answers(llm, listed, OwnPrompt(llm._runtime, Path(no_files)))}
        forth = found["Logitry's"] = answers(llm, listed, default)
        back = answers(llm, listed, default, backwards)
    kinds = [question["type"] for case in listed for question in case.questions]
    found["Logitry's, in both orders"] = [
        one if kind == PREDICATE else (one + other[::-1]) / 2
        for kind, one, other in zip(kinds, forth, back, strict=True)
    ]
    return [[model.rpartition("/")[2], name, *figures(listed, each)] for name, each in found.items()]


def main() -> None:
    parser = report.command_line()
    parser.add_argument("--models", nargs="+", default=[MODEL, GRANITE])
    parser.add_argument("--texts", type=int, help="only the first so many")
    arguments = parser.parse_args()
    rows = [row for model in arguments.models for row in measure(model, list(cases())[: arguments.texts])]
    report.save("decisions_accuracy", report.table(HEADER, rows), rows)


if __name__ == "__main__":
    main()
