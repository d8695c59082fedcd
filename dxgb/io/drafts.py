"""Putting a file in place only once it is whole, on any fsspec store."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.implementations.cached import CachingFileSystem
from fsspec.implementations.local import LocalFileSystem

from dxgb.io.stores import is_object_store, look_up, make_folder


def try_writing(system: Any, folder: str) -> None:
    """Make the folder, and raise if no file can be written in it."""
    make_folder(system, folder)
    draft = _draft_in(folder)
    try:
        system.pipe_file(draft, b"")
    finally:
        _discard(system, draft)


def real_path(system: Any, path: str) -> str:
    """Where `path` leads through links."""
    return os.path.realpath(path) if isinstance(system, LocalFileSystem) else path


def write_whole(system: Any, path: str, content: bytes, *, with_folder: bool = True) -> None:
    """Like `replacing`, for what is in memory. An object store then needs no draft, and is left with none."""
    if is_object_store(system):
        _uncached(system, path).pipe_file(path, content)
        return
    with replacing(system, path, with_folder=with_folder) as stream:
        stream.write(content)


@contextmanager
def replacing(system: Any, path: str, *, with_folder: bool = True) -> Iterator[IO[bytes]]:
    """A stream whose bytes are at `path` once the block ends, or else an error is raised.

    An older file stays unless the block ends well. A whole draft that cannot take its place is kept, and
    the `OSError` names it.
    """
    system = _uncached(system, path)
    path = real_path(system, path)
    if system.isdir(path):  # a rename would move the draft into it
        raise IsADirectoryError(errno.EISDIR, "it is a folder", path)
    folder = path.rpartition("/")[0]
    if with_folder:
        make_folder(system, folder)
    draft = _draft_in(folder)
    try:
        with system.open(draft, "wb") as stream:
            yield stream
        if isinstance(system, LocalFileSystem):
            with Path(draft).open("rb") as written:
                os.fsync(written.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(path, draft)
    except BaseException:
        _discard(system, draft)
        raise
    try:
        _replace(system, draft, path)
    except Exception as error:  # stores raise all kinds
        raise OSError(f"{error}; the new file is kept as {draft}") from error


def _uncached(system: Any, path: str) -> Any:
    while isinstance(system, CachingFileSystem):  # a cache would hide what the store did
        system.pop_from_cache(path)
        system = system.fs
    return system


def _replace(system: Any, draft: str, path: str) -> None:
    try:
        return _rename(system, draft, path)
    except Exception:
        if not (system.isfile(draft) and system.isfile(path)):
            raise
    # WebHDFS, SMB and some FTP servers rename only to a name that is free.
    older = f"{draft}.old"
    _rename(system, path, older)
    try:
        _rename(system, draft, path)
    except BaseException as error:
        try:
            _rename(system, older, path)
        except Exception:
            raise OSError(f"{error}; the older file is kept as {older}") from error
        raise
    _discard(system, older)


def _rename(system: Any, source: str, target: str) -> None:
    if isinstance(system, LocalFileSystem):
        Path(source).replace(target)  # fsspec's would fall back on a copy over the older file
    elif type(system).mv is AbstractFileSystem.mv:
        # fsspec's stand-in for a rename copies too, but takes brackets in a path for a pattern.
        system.cp_file(source, target)
        if _size(system, target) != _size(system, source):
            raise OSError(f"the store did not copy the file to {target}")
        _discard(system, source)
    else:
        system.mv(source, target)
        # WebHDFS answers "false" to a rename that it refuses, which fsspec does not look at.
        if _size(system, source) is not None or _size(system, target) is None:
            raise PermissionError(f"the store did not rename {source} to {target}")


def _size(system: Any, path: str) -> int | None:
    details = look_up(system, path)
    return None if details is None else int(details["size"])


def _draft_in(folder: str) -> str:
    return f"{folder}/.dxgb-{uuid.uuid4().hex}.tmp"


def _discard(system: Any, path: str) -> None:
    with suppress(Exception):
        system.rm_file(path)
