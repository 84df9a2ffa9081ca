"""From a model's name to its spec and its weights."""

from logitry.models.checkpoint import Checkpoint, open_checkpoint

__all__ = ["Checkpoint", "open_checkpoint"]
