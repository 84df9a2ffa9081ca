"""The Jinja dialect in which chat templates are written."""

import json
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import ext, nodes, parser, sandbox

from logitry.contract.errors import InvalidRequest


class _GenerationTag(ext.Extension):
    """`{% generation %}` marks the assistant's words for training. Here it only yields its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: parser.Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def compile_template(source: str) -> jinja2.Template:
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[ext.loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    functions = {"raise_exception": _raise_exception, "strftime_now": lambda layout: datetime.now().strftime(layout)}
    try:
        return environment.from_string(source, functions)
    except jinja2.TemplateSyntaxError as error:
        raise InvalidRequest(f"the chat_template is invalid at line {error.lineno}: {error}", "chat_template") from None
