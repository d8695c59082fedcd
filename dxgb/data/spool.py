"""Arrays that wait on a worker's scratch disk, so that raw data does not fill its memory."""

import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dxgb.data.schema import Array
from dxgb.errors import ClusterError

RESIDENT_BYTES = 32 * 2**20  # of all spools in one process together
_SMALL_BYTES = 8 * 2**20  # a larger spool is as good as certain to be one of too many

_directories: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_resident: dict[int, int] = {}


def use_disk_of(worker: Any) -> None:
    """Make spools in this process use the worker's scratch folder.

    Spools arrive from other workers outside any task, so the process must know its folder beforehand.
    """
    _directories[worker] = worker.local_directory


def scratch_directory() -> str | None:
    return next((folder for folder in list(_directories.values()) if Path(folder).is_dir()), None)


class Spool:
    """Named arrays, in memory or in a scratch file, that are read by ranges of their first axis.

    The file is deleted when the spool is collected.
    """

    def __init__(self, arrays: Mapping[str, Array], *, in_memory: bool = False) -> None:
        self.nbytes = sum(array.nbytes for array in arrays.values())
        self._layout = {name: (array.dtype, array.shape) for name, array in arrays.items()}
        self._arrays = dict(arrays)
        self._offsets: dict[str, int] = {}
        if in_memory:
            return
        if self.nbytes <= _SMALL_BYTES and sum(list(_resident.values())) + self.nbytes <= RESIDENT_BYTES:
            _resident[id(self)] = self.nbytes
            weakref.finalize(self, _resident.pop, id(self))
        elif directory := scratch_directory():
            self._write(directory)

    def _write(self, directory: str) -> None:
        try:
            with tempfile.NamedTemporaryFile(dir=directory, prefix="dxgb-", delete=False) as file:
                self._path = Path(file.name)
                weakref.finalize(self, self._path.unlink, missing_ok=True)
                for name, array in self._arrays.items():
                    self._offsets[name] = file.tell()
                    file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        except OSError as error:
            raise ClusterError(
                f"A partition of {self.nbytes / 2**20:,.0f} MiB could not be written to {directory}: "
                f"{error.strerror}. Give the workers a local directory with room for the data as float32."
            ) from None
        self._arrays = {}

    @property
    def names(self) -> list[str]:
        return list(self._layout)

    @property
    def resident_bytes(self) -> int:
        """The bytes of memory that dropping this spool would free."""
        return _resident.get(id(self), 0)

    def read(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        if name in self._arrays:
            return self._arrays[name][start:stop]
        dtype, shape = self._layout[name]
        rows, row_size = len(range(shape[0])[start:stop]), int(np.prod(shape[1:]))
        offset = self._offsets[name] + start * row_size * dtype.itemsize
        return np.fromfile(self._path, dtype, rows * row_size, offset=offset).reshape(rows, *shape[1:])

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, ({name: self.read(name) for name in self._layout},)
