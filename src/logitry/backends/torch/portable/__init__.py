"""A step in torch's own operations, for any device.

Nothing here waits for the device, loops over rows or writes through a strided view, and every shape is a bucket.
"""

from logitry.backends.torch.portable.layers import Attention, activate, add_and_norm, rotate_and_store
from logitry.backends.torch.portable.selection import Selector

__all__ = ["Attention", "Selector", "activate", "add_and_norm", "rotate_and_store"]
