"""A search for places where a grammar forces bytes without end, as `/b+/ "b"` does under Lark's greedy lexer.

llguidance would work out such a stretch for ever. The search is a sample of sentences, so it can miss a rare branch.
"""

import random

import numpy as np
from llguidance import LLMatcher

_WALKS, _CHOICES = 16, 32


def forces_without_end(unforced: LLMatcher, longest_literal: int) -> bool:
    """`unforced` has a token for each byte, and forcing switched off."""
    rng = random.Random(0)
    for _ in range(_WALKS):
        matcher, choices, forced = unforced.deep_copy(), 0, 0
        while choices < _CHOICES and not matcher.is_stopped():
            bits = np.unpackbits(np.frombuffer(matcher.compute_bitmask(), np.uint8), bitorder="little")
            if not (allowed := np.flatnonzero(bits)).size:
                break
            choices, forced = (choices, forced + 1) if len(allowed) == 1 else (choices + 1, 0)
            if forced > longest_literal:
                return True
            matcher.consume_token(int(rng.choice(allowed.tolist())))
    return False
