"""What becomes of a row that takes a token."""

import torch
from torch import Tensor

from logitry.backends.torch.batch import DeviceBatch
from logitry.backends.torch.selection.portable.shaping import exhausted_rows, forced_tokens, lists, trie_children
from logitry.contract.controls import NO_TOKEN


def follow(batch: DeviceBatch, parents: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each parent's token: whether it ends the row, and its node, its state in the automaton and what it found."""
    host, rows, arena = batch.host, batch.rows, batch.arena
    ends = lists(batch, rows.end_ids[parents], rows.end_count[parents], host.end_count.max(), NO_TOKEN)
    was_free = (forced_tokens(batch) == NO_TOKEN)[parents]
    final = (ends == tokens[:, None]).any(1) | (tokens == NO_TOKEN) | exhausted_rows(batch)[parents] & was_free
    ended = final | (rows.generated + 1 >= rows.max_tokens)[parents]
    nodes, states, found = rows.nodes[parents], rows.scans[parents], rows.found[parents]

    if host.first_child.any():  # a binary search among the children
        child, count = (each[parents] for each in trie_children(batch))
        stop, node_tokens = child + count, rows.node_tokens[parents]
        for bit in reversed(range(int(host.most_children.max()).bit_length())):
            ahead = child + (1 << bit)
            exists = ahead < stop
            child = torch.where(exists & (arena[(node_tokens + ahead).where(exists, 0)] <= tokens), ahead, child)
        nodes = torch.where(final | ~was_free, nodes, child)
    if host.next_state.any():
        table, completes, data = rows.next_state[parents], rows.completes[parents], rows.byte_data[parents]
        is_scanned = ~final & (table > 0) & ~batch.thinking[parents]
        spelling = (rows.byte_starts[parents] + tokens).where(is_scanned, 0)
        start, completed = arena[spelling], torch.zeros_like(found)
        for byte in lists(batch, data + start, arena[spelling + 1] - start, host.longest_token.max(), -1).unbind(1):
            states = torch.where(byte >= 0, arena[(table + 256 * states + byte).where(byte >= 0, 0)], states)
            completed |= arena[completes + states] * (byte >= 0)
        requires = rows.requires[parents] > 0
        ended = ended | (completed > 0) & ~requires & (rows.generated >= rows.min_tokens)[parents]
        found = found | completed * requires
    return ended, nodes, states, found
