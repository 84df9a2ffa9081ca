"""Calls whose arguments stand between tags: Qwen's XML and GLM's keys and values.

Nothing in a value is escaped, so a tag may be a value's text, and a model may leave one out. Tags are paired as
brackets are. A closing tag with no partner is text, and an opening one with none starts an argument that lacks its own.
"""

import itertools
import json
import re
from typing import NamedTuple

from logitry.service.tools.bare_values import declared_keys, typed
from logitry.service.tools.literals import Scanner
from logitry.service.tools.readers import NAME, Calls, Functions

_KEY = r'(?P<key>"(?:[^"\\\n]|\\.)*+"|[^<>\n]++)'


class _Element(NamedTuple):
    opening: re.Match[str]
    closing: re.Match[str] | None = None


class Elements(NamedTuple):
    """The patterns of one syntax. In `end`, ENDING is the scanner's."""

    head: str
    nested_head: str  # of a call that a value quotes, or of the next call
    opening: str
    closing: str
    end: str
    padding: str  # around a value

    def read(self, scanner: Scanner, functions: Functions) -> Calls:
        name = scanner.take(self.head)
        function = functions.get(name, {})
        members = self._exact(scanner) if scanner.is_exact else self._mended(scanner, declared_keys(function))
        values = {key: text.removeprefix(self.padding).removesuffix(self.padding) for key, text in members}
        if len(values) < len(members):
            raise ValueError("an argument has two values")
        yield name, {key: typed(text, function, key) for key, text in values.items()}

    def _end(self, scanner: Scanner) -> str:
        return self.end.replace("ENDING", scanner.ending)

    def _exact(self, scanner: Scanner) -> list[tuple[str, str]]:
        members = []
        while opening := scanner.finds(self.opening):
            members.append((_key(opening), scanner.up_to(self.closing)))
        scanner.take(self._end(scanner))
        return members

    def _mended(self, scanner: Scanner, declared: set[str]) -> list[tuple[str, str]]:
        if not scanner.sees(self.opening):
            return self._exact(scanner)
        text, (tags, end) = scanner.text, self._tags(scanner)
        if self._is_at_an_edge(tags[0]):
            tags = [tag for tag in tags if tag["closing"] or self._is_at_an_edge(tag)]
        elements = _paired(tags)
        left_out = declared - {_key(opening) for opening, _ in elements}
        if any(tag["opening"] and _key(tag) in left_out for tag in tags):
            raise ValueError("a value may have swallowed an argument")
        members = []
        for (opening, closing), (following, _) in itertools.pairwise([*elements, _Element(end)]):
            value = text[opening.end() : (closing or following).start()]
            if closing:
                is_clear = not text[closing.end() : following.start()].strip()
            elif following is end:
                is_clear = bool(scanner.sees(rf"(?:{scanner.ending})\s*+(?:{scanner.ending})"))
            else:
                is_clear = not declared or _key(following) in declared
            if not is_clear:
                raise ValueError("it cannot be told where a value ends")
            members.append((_key(opening), value if closing or self.padding else value.removesuffix("\n")))
        return members

    def _tags(self, scanner: Scanner) -> tuple[list[re.Match[str]], re.Match[str]]:
        """The arguments' tags, and the call's end. An end that a closing tag follows was a value's text."""
        kinds = {"head": self.nested_head, "opening": self.opening, "closing": self.closing, "end": self._end(scanner)}
        pattern = re.compile("|".join(f"(?P<{kind}>{each})" for kind, each in kinds.items()))
        tags, depth, end = [], 0, None
        for tag in pattern.finditer(scanner.text, scanner.place):
            if end and (tag["head"] or tag["opening"]):
                break
            if tag["head"]:
                depth += 1
            elif tag["opening"] or tag["closing"]:
                tags.append(tag)
                end = None
            elif depth:
                depth -= 1
            else:
                end = end or tag
        scanner.place = end.end() if end else len(scanner.text)
        if not end:
            raise ValueError("the call does not end")
        return tags, end

    def _is_at_an_edge(self, opening: re.Match[str]) -> bool:
        """Where arguments have lines of their own, a tag in the middle of a line is text."""
        text, before = opening.string, (self.padding, self.closing)
        return text.endswith(before, 0, opening.start()) or text.startswith(self.padding, opening.end())


def _paired(tags: list[re.Match[str]]) -> list[_Element]:
    """The elements that stand in no other."""
    elements: list[_Element] = []
    unclosed: list[int] = []
    for tag in tags:
        if tag["opening"]:
            unclosed.append(len(elements))
            elements.append(_Element(tag))
        else:
            place = unclosed.pop() if unclosed else len(elements) - 1
            elements[place:] = [_Element(elements[place].opening, tag)]
    return elements


def _key(opening: re.Match[str]) -> str:
    key = opening["key"].strip()
    return json.loads(key) if key.startswith('"') else key


XML = Elements(
    head=rf"<function=({NAME})>",
    nested_head=rf"<function={NAME}>(?=\s*+(?:<parameter=|</function>))",
    opening=rf"<parameter={_KEY}>",
    closing="</parameter>",
    end=r"</function>(?=\s*+(?:ENDING|<function=|\Z))|(?<=</parameter>)\s*+(?=</tool_call>)",
    padding="\n",
)
KEYS_AND_VALUES = Elements(
    head=f"({NAME})",
    nested_head=rf"<tool_call>\s*+{NAME}(?=\s*+(?:<arg_key>|</tool_call>))",
    opening=rf"<arg_key>{_KEY}</arg_key>\s*+<arg_value>",
    closing="</arg_value>",
    end=r"(?=</tool_call>)|(?<=</arg_value>)\s*+\Z(?=ENDING)",
    padding="",
)
