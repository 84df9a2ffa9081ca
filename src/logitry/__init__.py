"""Logitry: an LLM inference engine in which every decoding control works with every other.

The names exported here are the public interface. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING

from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.contract.outputs import CompletionOutput, Delta, Detection, Ranked, RequestOutput
from logitry.contract.params import SamplingParams
from logitry.contract.transcripts import Segment, Transcript, Word

__all__ = [
    "LLM",
    "AsyncLLM",
    "CompletionOutput",
    "Delta",
    "Detection",
    "InvalidRequest",
    "LogitryError",
    "Ranked",
    "RequestOutput",
    "SamplingParams",
    "Segment",
    "Transcript",
    "Word",
]

if TYPE_CHECKING:
    from logitry.api.async_llm import AsyncLLM
    from logitry.api.llm import LLM
else:
    # These two are most of the time that importing takes. The commands, and the grammars' processes, need neither.
    _LATE = {"LLM": "logitry.api.llm", "AsyncLLM": "logitry.api.async_llm"}

    def __getattr__(name: str) -> type:
        if name not in _LATE:
            raise AttributeError(f"module 'logitry' has no attribute {name!r}")
        return getattr(importlib.import_module(_LATE[name]), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LATE]
