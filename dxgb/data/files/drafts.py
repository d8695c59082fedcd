"""Putting a file in place only once it is whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem


def try_writing(system: Any, folder: str) -> None:
    """Make the folder, and raise if no file can be written in it."""
    with _draft_in(system, folder) as draft:
        system.pipe_file(draft, b"")


@contextmanager
def replacing(system: Any, path: str) -> Iterator[IO[bytes]]:
    """An older file at `path` stays as it is unless the block ends well."""
    with _draft_in(system, path.rpartition("/")[0]) as draft:
        with system.open(draft, "wb") as stream:
            yield stream
        if isinstance(system, LocalFileSystem):
            with Path(draft).open("rb") as written:
                os.fsync(written.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(path, draft)
        # fsspec's stand-in for a rename copies too, but takes brackets in a path for a pattern.
        rename = system.cp_file if type(system).mv is AbstractFileSystem.mv else system.mv
        rename(draft, path)


@contextmanager
def _draft_in(system: Any, folder: str) -> Iterator[str]:
    draft = f"{folder}/.dxgb-{uuid.uuid4().hex}.tmp"
    try:
        system.makedirs(folder or "/", exist_ok=True)
        yield draft
    finally:
        with suppress(OSError, NotImplementedError):
            system.rm_file(draft)
