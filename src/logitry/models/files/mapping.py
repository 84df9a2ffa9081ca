"""A file of weights, of which a part is mapped whenever it is read."""

from pathlib import Path

import numpy as np

from logitry.contract.errors import LogitryError


class MappedFile:
    """A vision stack and an adapter's base weights are read long after the rest, when the file may be another."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._version = self._current_version()

    def array(self, dtype: type, offset: int, shape: tuple[int, ...]) -> np.ndarray:
        if self._current_version() != self._version:
            raise LogitryError(f"{self.path.name} has changed or gone since the model was loaded: load it again")
        return np.asarray(np.memmap(self.path, dtype, "r", offset, shape))

    def _current_version(self) -> tuple[int, int] | None:
        try:
            found = self.path.stat()
        except OSError:
            return None
        return found.st_size, found.st_mtime_ns
