"""A schema's grammar a byte at a time, judged by jsonschema."""

import json

import jsonschema
from llguidance import LLTokenizer

from logitry import SamplingParams
from logitry.constraints.guards import new_matcher
from logitry.constraints.schema import SCHEMA_ALLOWANCE, SchemaSource, schema_grammar

_BYTES = LLTokenizer("byte")
_CLOSERS = b'"]},'
_COMMON = b'abc012359-.\\ntf[{" '


class Language:
    def __init__(self, schema, **fields):
        lark = schema_grammar(SchemaSource.of(SamplingParams(guided_json=schema, **fields)))
        self._start = new_matcher(_BYTES, lark, SCHEMA_ALLOWANCE)
        assert not self._start.is_error(), self._start.get_error()

    def has_text(self, text):
        matcher = self._start.deep_copy()
        return matcher.try_consume_tokens(list(text.encode())) == len(text.encode()) and matcher.is_accepting()

    def __contains__(self, value):
        return self.has_text(json.dumps(value, ensure_ascii=False))

    def texts(self, random, count, longest=200):
        """Of `count` random walks through the masks, those that end in time. None may get stuck."""
        return [text for _ in range(count) if (text := self._walk(random, longest)) is not None]

    def _walk(self, random, longest):
        matcher, text, haste = self._start.deep_copy(), bytearray(), random.choice([0.02, 0.15, 0.5])
        while len(text) < longest:
            mask = int.from_bytes(matcher.compute_bitmask(), "little")
            allowed = [byte for byte in range(255) if mask >> byte & 1]
            if matcher.is_accepting() and (not allowed or random.random() < haste):
                return text.decode()
            assert allowed, f"stuck after {bytes(text)}: {matcher.get_error()[:200]}"
            favoured = _CLOSERS if random.random() < haste + len(text) / longest else _COMMON * (random.random() < 0.6)
            text.append(random.choice([byte for byte in favoured if mask >> byte & 1] or allowed))
            matcher.consume_token(text[-1])
        return None


def validator(schema):
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return kind(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)
