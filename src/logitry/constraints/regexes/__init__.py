"""Patterns and their automata, which regexes, schemas and GBNF are all read into."""
