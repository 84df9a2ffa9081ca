"""A request's controls as the record that the kernels read. It points into the request's own arrays."""

from logitry.backends.controls import Controls
from logitry.backends.native.records.batch import ControlsRecord

_ARRAYS = {
    "stops": lambda stops: {
        "stop_next": stops.next_state,
        "stop_completes": stops.completes,
        "token_bytes": stops.token_bytes.data,
        "token_starts": stops.token_bytes.starts,
    },
    "bias": lambda bias: {"bias_ids": bias.ids, "bias_values": bias.values, "bias_count": len(bias.ids)},
    "bad_words": lambda bad: {"bad_tokens": bad.tokens, "bad_starts": bad.starts, "bad_count": len(bad.starts) - 1},
    "trie": lambda trie: {
        "first_child": trie.edges.first_child,
        "node_tokens": trie.edges.tokens,
        "node_satisfied": trie.satisfied,
        "node_goes_on": trie.goes_on,
    },
}


def packed_controls(controls: Controls) -> bytes:
    values = {name: value for name, value in vars(controls).items() if name in ControlsRecord.layout()}
    values |= {"end_count": len(controls.end_ids), "eos_count": len(controls.eos_ids)}
    values["seed"] -= controls.seed >> 63 << 64  # the same bits, signed
    for name, arrays in _ARRAYS.items():
        if (part := getattr(controls, name)) is not None:
            values |= arrays(part)
    return ControlsRecord(**values).packed()
