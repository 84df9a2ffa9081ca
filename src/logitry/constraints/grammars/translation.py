"""From a regex, schema or grammar to llguidance's Lark, with a trial of the result. This runs in a worker."""

import functools
import re
import time
from typing import NamedTuple

from llguidance import LLTokenizer, TokenizerWrapper

from logitry.constraints import gbnf
from logitry.constraints.grammars.forcing import NO_FORCING, forces_a_long_stretch, may_force_without_end
from logitry.constraints.guards import Allowance, brief, check_length, new_matcher
from logitry.constraints.regexes import regex
from logitry.constraints.regexes.places import Places
from logitry.constraints.schema import SCHEMA_ALLOWANCE, SchemaSource, expand_schemas, schema_grammar, without_schemas
from logitry.constraints.schema.catalogs import with_markers
from logitry.contract.errors import InvalidRequest

_LARK_START = re.compile(r"^[ \t]*(%llguidance\b|\??start[ \t]*:)", re.MULTILINE)
_LIMIT_HIT = re.compile(r".*(fuel|too (many|big|large)|max is|symbols\.len)", re.IGNORECASE)
_QUICK_SECONDS = 0.25

# A mask from the cache skips work, so a pattern whose masks are shared must not be able to run out of fuel.
# Its automaton is small, which bounds that work in the first place.
_SHARED_MASKS = Allowance(fuel=20_000_000)
# GBNF's text may have to go through the parser character by character, for each token of the vocabulary.
_GBNF_FUEL, _GBNF_ITEMS_PER_TOKEN = 2_000_000, 20


class Grammar(NamedTuple):
    lark: str
    allowance: Allowance
    places: Places | None
    any_spelling: bool  # as was asked, or because forcing would cost too much
    is_quick: bool  # to compile, so that the engine can afford to do it again
    catalogs: tuple[str, ...]  # the name that each marker stands for

    @property
    def nbytes(self) -> int:
        return len(self.lark) + (self.places.nbytes if self.places else 0)


class TokenNames(NamedTuple):
    """As much of a vocabulary as a grammar can refer to."""

    size: int = 0
    special: tuple[tuple[bytes, int], ...] = ()
    ordinary: tuple[tuple[bytes, int], ...] = ()  # those that look like <this>
    first_marker: int = 0  # 0 if there are none


class Source(NamedTuple):
    """All that a grammar depends on, besides the vocabulary."""

    field: str
    text: str | SchemaSource
    any_spelling: bool  # whether a forced text may be spelled in other ways than the tokenizer's
    opens_with_space: bool = False  # whether a space comes before the text

    @property
    def is_gbnf(self) -> bool:
        if self.field != "guided_grammar":
            return False
        text = str(self.text).removeprefix("\ufeff")
        return gbnf.begins_with_a_rule(text) or not _LARK_START.search(text)


def translated(source: Source, names: TokenNames) -> Grammar:
    field, text = source.field, source.text
    places, allowance, any_spelling = None, Allowance(), source.any_spelling
    if isinstance(text, SchemaSource):
        lark, allowance = schema_grammar(text), SCHEMA_ALLOWANCE
    elif field == "guided_regex":
        pattern = regex.parse(text)
        lark, places = regex.lark(pattern), Places.if_few(pattern)
        allowance = _SHARED_MASKS if places else allowance
    else:
        check_length(text, field)
        lark = text.removeprefix("\ufeff")
        if source.is_gbnf:
            rules = gbnf.read(lark, dict(names.ordinary + names.special))
            # Where nothing can follow a loop, as in "b"+, its bytes would be forced without end.
            lark, any_spelling = gbnf.lark(rules), any_spelling or gbnf.has_dead_end(rules)
            allowance = Allowance(_GBNF_FUEL, allowance.items + _GBNF_ITEMS_PER_TOKEN * names.size)
        else:
            any_spelling = any_spelling or may_force_without_end(without_schemas(lark))
            if (expanded := expand_schemas(lark)) != lark:
                lark, allowance = expanded, SCHEMA_ALLOWANCE
    lark, catalogs = with_markers(lark, names.first_marker, field) if names.first_marker else (lark, ())
    if source.opens_with_space:
        lark, places = f'start: " " %lark {{\n{lark}\n}}', None
    lark += NO_FORCING * any_spelling
    # llguidance's own limits miss some of its work, so the caller repeats only what has been seen to end here.
    tokenizer, started = _stand_in(names if "<" in lark else TokenNames()), time.process_time()
    matcher = new_matcher(tokenizer, lark, allowance)
    if matcher.is_error():
        raise refusal(field, matcher.get_error())
    is_quick = time.process_time() - started < _QUICK_SECONDS
    if not any_spelling and forces_a_long_stretch(matcher):
        return translated(source._replace(any_spelling=True), names)
    matcher.compute_bitmask()
    return Grammar(lark, allowance, places, any_spelling, is_quick, catalogs)


def refusal(field: str, problem: str) -> InvalidRequest:
    return InvalidRequest(
        f"{field} is {'too complex' if _LIMIT_HIT.match(problem) else 'invalid'}: {brief(problem)}", field
    )


class _Bytes:
    """A token for each byte, after the ids of a real vocabulary."""

    bos_token_id = None

    def __init__(self, names: TokenNames) -> None:
        self._first_byte = names.size
        self.tokens = [b""] * names.size + [bytes([byte]) for byte in range(256)] + [b"end"]
        self.eos_token_id = len(self.tokens) - 1
        self.special_token_ids = [self.eos_token_id]
        for name, token in names.special:
            self.tokens[token] = name
            self.special_token_ids.append(token)

    def __call__(self, text: bytes) -> list[int]:
        return [self._first_byte + byte for byte in text]


@functools.lru_cache(4)  # of a vocabulary, which all tenants share
def _stand_in(names: TokenNames) -> LLTokenizer:
    return LLTokenizer(TokenizerWrapper(_Bytes(names)))
