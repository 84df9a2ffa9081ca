"""Cores and memory: how much this process may use, and caches that stay within a number of bytes."""
