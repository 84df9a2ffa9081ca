"""The prompt for any chat model, which `python -m benchmarks.decisions.accuracy` measures.

The model writes the option itself, inside a quotation that is begun for it. Small models cannot tie a letter to an
option, and favour the first letter.
"""

import json
import secrets
from collections.abc import Sequence

import numpy as np

from logitry.api.decisions.chat_turn import ChatTurn, encoded
from logitry.api.decisions.questions import PREDICATE, Option, Subject, TypedQuestion, written
from logitry.api.runtime import Runtime
from logitry.contract.deadlines import check_wanted
from logitry.contract.errors import InvalidRequest
from logitry.engine.tasks.question_tree import Branch
from logitry.engine.tasks.token_tree import Tokens

_LEAD, _OPENING = "Question:", 'The answer is "'
_SLOT = secrets.token_hex(8)  # where each question goes in the rendered template
_LONGEST_NAME = 100  # characters. Each is run a second time as an answer
_LEAST_SHARE = 1e-7  # float32 tells no smaller one from nothing


class DefaultPrompt:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def lay_out(self, subject: Subject, questions: Sequence[TypedQuestion]) -> tuple[Tokens, list[Branch]]:
        """The input is rendered and tokenised once. It ends before a space, where no token crosses."""
        runtime, branches = self._runtime, []
        text = ChatTurn(runtime).rendered(subject, f"Text:\n{written(subject.state)}\n\n{_LEAD}{_SLOT}")
        head, *tails = text.split(_SLOT)
        if len(tails) != 1:
            raise InvalidRequest("the chat template must show the user's message once", subject.where)
        shared = encoded(runtime, subject.gallery.spelled(head), subject.where)
        lead = len(encoded(runtime, _LEAD, subject.where))
        for question in questions:
            check_wanted()
            asked, answers = self._asked(question)
            rest = f"{_LEAD} {runtime.tokenizer.literal.marked_within(asked.strip())}{tails[0]}{_OPENING}"
            branches.append(Branch(encoded(runtime, rest, question.where)[lead:], answers))
        return shared, branches

    def scores(self, question: TypedQuestion, branch: Branch, logprobs: np.ndarray) -> np.ndarray:
        """Whatever may follow an answer, but for what makes it another: "sport" leaves out "sport and games"."""
        answers, shares = branch.answers, np.ones(len(logprobs))
        begun: list[int] = []
        for place in sorted(range(len(answers)), key=answers.__getitem__):
            while begun and answers[place][: len(answers[begun[-1]])] != answers[begun[-1]]:
                begun.pop()
            if begun:
                shares[begun[-1]] -= np.exp(logprobs[place] - logprobs[begun[-1]])
            begun.append(place)
        return np.asarray(logprobs + np.log(shares.clip(_LEAST_SHARE)))

    def _asked(self, question: TypedQuestion) -> tuple[str, list[Tokens]]:
        instructions, options = written(question.instructions), question.options
        if question.kind == PREDICATE:
            names = ["Yes", "No"]
            lines = [f"{name}: {text}" for name, each in zip(names, options, strict=True) if (text := written(each[1]))]
            return "\n".join([instructions, *lines, "Answer Yes or No only."]), self._spelled(names)
        options = [Option(written(each.description)) if each.value is None else each for each in options]
        names, notes = [_escaped(written(each.value)) for each in options], [written(each[1]) for each in options]
        answers = self._spelled(names) if all(name.strip() and len(name) <= _LONGEST_NAME for name in names) else []
        if len(set(answers)) < len(options):  # so they are numbered
            values = [json.dumps(each.value, ensure_ascii=False) for each in options]
            notes = [f"{value}: {note}" if note else value for value, note in zip(values, notes, strict=True)]
            answers = self._spelled(names := [str(place + 1) for place in range(len(options))])
        listed = (f'"{name}" ({note})' if note else f'"{name}"' for name, note in zip(names, notes, strict=True))
        return f"{instructions}\nOptions: {', '.join(listed)}", answers

    def _spelled(self, names: list[str]) -> list[Tokens]:
        return list(map(tuple, self._runtime.tokenizer.literal.spell(names, "questions")))


def _escaped(text: str) -> str:
    """As between quotes."""
    return json.dumps(text, ensure_ascii=False)[1:-1]
