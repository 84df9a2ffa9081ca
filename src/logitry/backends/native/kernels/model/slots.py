"""Finding what a row's earlier tokens have stored."""

from logitry.backends.native.constants import PAGE_SLOTS
from logitry.backends.native.kernels.language import kernel
from logitry.backends.native.memory import Ints
from logitry.backends.native.records.batch import TokenRecord


@kernel
def listed_slot(token: TokenRecord, position: int) -> Ints:
    """Where the table lists the slot of this position in the token's row."""
    own = position - token.prompt_length
    return token.prompt_slots + position if own < 0 else token.own_slots + own


@kernel
def stored_offset(page_bytes: int, slot_bytes: int, token: TokenRecord, position: int) -> int:
    """From a convolution's part of the first page to its input at this position."""
    page, within = divmod(listed_slot(token, position)[0], PAGE_SLOTS)
    return page * page_bytes + within * slot_bytes
