"""The limits on one prompt's request. Each may rise in a later release, and none may fall."""

MAX_ROWS_PER_PROMPT = 1024
MAX_LOGPROBS = 20
MAX_STOP_STRINGS = 64
MAX_STOP_BYTES = 16_384  # of all stop strings together: each byte is a state of the automaton
MAX_STOP_TOKEN_IDS = 64
MAX_ENCODER_NGRAM = 64
MAX_BAD_WORDS = 100_000
MAX_INLINE_CHOICES = 100_000
MAX_LENGTH_PENALTY = 20  # keeps length ** penalty finite at any context length
MAX_ITEM_TOKENS = 8192  # of one choice or catalogue item
MAX_CANDIDATES = 100_000
MAX_FILTER_TAGS = 64
MAX_CATALOGS_PER_SCHEMA = 30  # with two others, their markers fill one word of a mask
MAX_REGEX_LENGTH = 100_000
MAX_GRAMMAR_LENGTH = 500_000  # of a grammar or a schema, in characters
MAX_GBNF_RULES = 2000
MAX_COMPILE_SECONDS = 10
MAX_COMPILE_BYTES = 2 << 30
