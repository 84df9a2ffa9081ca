"""The limits on one HTTP request or batch line."""

MAX_BODY_BYTES = 32 * 2**20
MAX_NESTING = 100
MAX_JSON_NODES = 2**20  # arrays, objects and strings, which the parser builds with the GIL held
MAX_FORM_PARTS = 16_384
MAX_HELD_AUDIO_BYTES = 512 * 2**20  # of the recordings that one key is having transcribed
MAX_PROMPTS = 2048
MAX_ROWS = 65_536
MAX_LOGPROBS_HELD = 2**22  # different ones in a reply, which take 200 bytes each until it is written
MAX_LOGPROBS_WRITTEN = 2**24  # with a prompt's counted again for each of its choices
MAX_RANKED = 2**20  # candidates, counted again for each prompt
MAX_TOOLS = 1024
MAX_TOKENIZE_LENGTH = 2**20  # characters for /tokenize, tokens for /detokenize
MAX_STORED_BYTES = 128 * 2**20  # of all the conversations behind previous_response_id
MAX_STORED_HISTORY_BYTES = MAX_BODY_BYTES  # a conversation that could be sent whole can be stored
MAX_UPLOAD_BYTES = 256 * 2**20  # of all the bodies that are still arriving
MAX_TIMEOUT_SECONDS = 10**9
MAX_STALL_SECONDS = 30  # for a client that has stopped sending or reading
MAX_SILENT_SECONDS = 15  # in a stream, after which it gets a keep-alive
MAX_IDLE_SECONDS = 75  # longer than clients and proxies keep a connection, so that they close first
