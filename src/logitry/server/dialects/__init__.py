"""The wire formats. Each turns its body into one Generation, and writes what comes of that in its own shape."""

from logitry.server.dialects.chat import Chat
from logitry.server.dialects.completions import Completion
from logitry.server.dialects.messages import Messages
from logitry.server.dialects.rank import Rank
from logitry.server.dialects.responses import Responses
from logitry.server.generation import Generation

DIALECTS: dict[str, type[Generation]] = {
    "/v1/completions": Completion,
    "/v1/chat/completions": Chat,
    "/v1/responses": Responses,
    "/v1/messages": Messages,
    "/v1/rank": Rank,
}


def dialect_of(path: str) -> type[Generation]:
    """In whose shape a path's errors are written."""
    return next((dialect for route, dialect in DIALECTS.items() if path.startswith(route)), Completion)
