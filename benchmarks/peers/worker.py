"""The inside of an engine's process. Standard library only, as the peers' environments import it."""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

Answer = Callable[..., dict[str, Any]]


def serve(load: Callable[..., Answer]) -> None:
    """Reads `load`'s keywords as a line of JSON, and then those of a job on each line, and replies to every line.

    A reply has the `seconds` that its job took, unless the engine gives its own.
    """
    # Engines print, from C as well, so the replies keep the real standard output to themselves.
    # It stays open until the exit, so that a traceback is written before the other end sees it close.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    answer = load(**json.loads(input()))
    print("{}", file=replies)
    for line in sys.stdin:
        job, start = json.loads(line), time.perf_counter()
        reply = answer(**job)
        print(json.dumps({"seconds": time.perf_counter() - start} | reply), file=replies)
