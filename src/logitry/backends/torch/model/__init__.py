"""A stack on a torch device: its queries, blocks, output and caches. `fused` and `portable` have the same ops."""
