"""JSON schemas, as grammars for llguidance.

`keywords` reads a schema into `shapes`, which `algebra` intersects and negates, and `writer` turns them into rules.
Every sentence of the grammar is valid. Where a grammar cannot have every valid value, it has a subset.
"""

import json
import re
from typing import Any, NamedTuple

from logitry.constraints.guards import Allowance, check_length
from logitry.constraints.regexes import regex
from logitry.constraints.schema.arguments import ArgumentsWriter, Syntax
from logitry.constraints.schema.closing import Closing
from logitry.constraints.schema.keywords import read
from logitry.constraints.schema.lark import has_text
from logitry.constraints.schema.shapes import unenforceable
from logitry.constraints.schema.writer import Writer
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.contract.fields.schemas import TypeSchema, schema_text
from logitry.contract.params import SamplingParams

# A pattern with a limit on its length needs the fuel, and a union of large objects needs the items.
SCHEMA_ALLOWANCE = Allowance(fuel=5_000_000, items=250_000, items_in_row=10_000)

_TEXT, _FLAG = r'"(?:[^"\\]|\\.)*+"', "(?:true|false)"
_SYNTAX = rf"\[(?:{_TEXT}, ){{4}}(?:null|{_TEXT}), {_FLAG}, \[(?:\[{_TEXT}, \d+\](?:, )?)*\]\]"
_EMBEDDED = re.compile(
    rf"^(?P<rule>\w+): %schema (?P<options>\[[012], (?:null|{_TEXT})(?:, {_SYNTAX})?\]) (?P<schema>.*)", re.MULTILINE
)


class SchemaSource(NamedTuple):
    """All that a request's grammar depends on. Its repr is the grammar's key in the cache."""

    text: str
    closing: Closing = Closing.NONE
    whitespace: str | None = None
    # Many tokenizers have "}\n" as one token. A model that may not end a number with it writes another digit instead.
    may_end_line: bool = False

    @classmethod
    def of(cls, params: SamplingParams) -> "SchemaSource":
        closing = _closing(params.disable_additional_properties, isinstance(params.guided_json, TypeSchema))
        whitespace = params.guided_whitespace_pattern
        # Beams would be spent on one value with several endings.
        return cls(str(params.guided_json), closing, whitespace, whitespace is None and params.beam_width is None)


def schema_grammar(source: SchemaSource, syntax: Syntax | None = None) -> str:
    """The grammar in llguidance's Lark. This can take any time and memory, so it runs in a worker."""
    check_length(source.text, "guided_json")
    schema = json.loads(source.text)
    writer = Writer(None if source.whitespace is None else _whitespace(source.whitespace), source.closing)
    writer = writer if syntax is None else ArgumentsWriter(syntax, writer)
    try:
        # A tool's schema is often a stranger's, which the caller cannot mend.
        top = read(schema, checks_spelling=source.closing != Closing.ALL)
        return writer.grammar.text(writer.top(top), r" /\n{1,2}/?" * source.may_end_line)
    except RecursionError:
        raise unenforceable("it is nested too deeply") from None


def embedded(
    rule: str, schema: Any, closed: bool, whitespace: str | None, param: str, syntax: Syntax | None = None
) -> str:
    """A line of Lark that defines `rule` by the schema, once `expand_schemas` has been over it."""
    options = [_closing(closed, is_signature=param == "tools"), whitespace, *filter(None, [syntax])]
    return f"{rule}: %schema {json.dumps(options)} {schema_text(param, schema)}"


def expand_schemas(lark: str) -> str:
    def expanded(line: re.Match[str]) -> str:
        try:
            closing, whitespace, *syntax = json.loads(line["options"])
            source = SchemaSource(schema_text("guided_json", line["schema"]), Closing(closing), whitespace)
            return f"{line['rule']}: %lark {{\n{schema_grammar(source, *map(Syntax._make, syntax))}\n}}"
        except ValueError as error:
            if getattr(error, "param", None) == "guided_whitespace_pattern":
                raise
            raise InvalidRequest(str(error).replace("guided_json", "guided_grammar"), "guided_grammar") from None

    return _EMBEDDED.sub(expanded, lark)


def without_schemas(lark: str) -> str:
    return _EMBEDDED.sub("", lark)


def _closing(closed: bool, is_signature: bool) -> Closing:
    return Closing.ALL if is_signature else Closing.LISTED if closed else Closing.NONE


def _whitespace(pattern: str) -> str:
    name = "guided_whitespace_pattern"
    try:
        definition = rf"{regex.terminal(regex.parse(pattern))} & /[ \t\n\r]*/"
    except InvalidRequest as error:
        raise InvalidRequest(str(error).replace("guided_regex", name), name) from None
    if not has_text(f'({definition}) ","'):
        raise checks.refusal(name, "a pattern that matches spaces, tabs or line breaks, or nothing", pattern)
    return definition
