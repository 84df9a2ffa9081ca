"""Constraints: grammars, matched on the host, and token tries, walked by the backends."""
