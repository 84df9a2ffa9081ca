"""Compiling a constraint to a grammar for llguidance, in a process that can be stopped, and matching it."""
