"""From a model's name to its spec and its weights."""

from logitry.models.checkpoint import Checkpoint
from logitry.models.opening import open_checkpoint

__all__ = ["Checkpoint", "open_checkpoint"]
