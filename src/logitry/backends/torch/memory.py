"""Device memory that keeps its address from one window to the next, as a captured graph needs."""

import numpy as np
import torch
from torch import Tensor

BAND = 128  # a row of logits is searched by bands of this many


def power_of_two(size: int | np.integer) -> int:
    return 1 << max(int(size) - 1, 0).bit_length()


def bucket(size: int) -> int:
    """1 to 8, then four sizes for each doubling, so that padding adds under a quarter to the matrix products."""
    step = max(power_of_two(size) // 8, 1)
    return -(-size // step) * step


def padded_vocabulary(size: int) -> int:
    """Whole bands, with at least one column to spare. Writes that must have no effect go to the last."""
    return (size // BAND + 1) * BAND


def repeat_last(indices: np.ndarray) -> np.ndarray:
    """Padded to a bucket, for work that may be done twice."""
    return np.pad(indices, (0, bucket(len(indices)) - len(indices)), mode="edge")


class Memory:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.moves = 0  # of any buffer, each of which spoils the graphs captured before it
        self._buffers: dict[str, Tensor] = {}

    def buffer(self, name: str, size: int, dtype: torch.dtype) -> Tensor:
        """All of a named buffer of at least this size. It keeps its content when it grows."""
        old = self._buffers.get(name)
        if old is None or len(old) < size:
            self._buffers[name] = torch.zeros(power_of_two(max(2 * size, 4096)), dtype=dtype, device=self.device)
            self.moves += 1
            if old is not None:
                self._buffers[name][: len(old)].copy_(old)
        return self._buffers[name]

    def write(self, name: str, array: np.ndarray, start: int = 0) -> Tensor:
        """Copy the array into a named buffer, and return all of the buffer."""
        source = self._staged(array).view(-1)
        buffer = self.buffer(name, start + len(source), source.dtype)
        buffer[start : start + len(source)].copy_(source, non_blocking=True)
        return buffer

    def static(self, name: str, array: np.ndarray) -> Tensor:
        return self.write(name, array)[: array.size].view(array.shape)

    def table(self, name: str, columns: list[np.ndarray], dtype: type) -> list[Tensor]:
        """Arrays of one length in one copy. Each starts at an aligned address, on which Triton specialises."""
        length = len(columns[0])
        table: np.ndarray = np.zeros((len(columns), length + -length % 4), dtype)
        table[:, :length] = columns
        return [column[:length] for column in self.static(name, table)]

    def upload(self, array: np.ndarray) -> Tensor:
        """A new tensor, which no graph may read."""
        return self._staged(array).to(self.device, non_blocking=True)

    def _staged(self, array: np.ndarray) -> Tensor:
        source = torch.from_numpy(np.ascontiguousarray(array))
        return source.pin_memory() if self.device.type == "cuda" else source
