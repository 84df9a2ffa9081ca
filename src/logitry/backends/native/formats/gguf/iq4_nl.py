"""IQ4_NL: Q4_0's block, whose levels stand for unevenly spaced values."""

from logitry.backends.native.formats.gguf.q4_0 import Q4_0


class IQ4_NL(Q4_0):
    name = "IQ4_NL"
    table = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
