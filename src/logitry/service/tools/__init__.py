"""Tool calls: what a request declares, how each family writes a call, the grammar for that, and finding calls."""
