"""Speculative decoding. The token at each position is fixed, so a proposal is right exactly when it equals that token.

Nothing here can change an output: it only decides which positions a step runs ahead of their turn.
"""
