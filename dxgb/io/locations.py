"""Which files a path, folder, glob or URL names."""

import glob
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.utils import glob_translate, infer_compression

from dxgb.errors import InputError, listing
from dxgb.io.drafts import real_path
from dxgb.io.stores import explained, is_object_store
from dxgb.io.table_formats import refuse_table_formats

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_CSV_SUFFIXES = (".csv", ".tsv")
_HIVE_MISSING = "__HIVE_DEFAULT_PARTITION__"
# Without content, these are no data: Spark's and Hive's part for a task with no rows, and folders' markers.
_PLACEHOLDER = re.compile(r"part-.*|\d{6,}_\d+([_.].*)?|.*_\$folder\$|")


@dataclass(frozen=True)
class File:
    """A file on some store, in a form that can be sent to a worker."""

    system: Any = field(compare=False)  # an fsspec file system, which a copy does not equal
    path: str
    size: int = 0
    keys: tuple[tuple[str, str | None], ...] = ()  # the columns that its key=value folders give

    @property
    def compression(self) -> str | None:
        return infer_compression(self.path)  # type: ignore[no-any-return]

    @property
    def suffix(self) -> str:
        path = PurePosixPath(self.path.lower())
        return (path.with_suffix("") if self.compression else path).suffix

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        remedy = "The file must be whole, and readable from every worker."
        with (
            explained(self.system, f"Cannot read {self.path}", remedy),
            self.system.open(self.path, "rb", compression=self.compression) as stream,
        ):
            yield stream

    def with_keys(self, names: Sequence[str]) -> list[str]:
        """The names of the file's own columns, and then of those that only its folders give."""
        return [*names, *(key for key, _ in self.keys if key not in names)]

    def key_column(self, key: str, rows: int) -> Any:
        return pa.repeat(pa.scalar(dict(self.keys)[key], pa.string()), rows)

    def is_parquet(self) -> bool:
        if self.suffix in (*PARQUET_SUFFIXES, *_CSV_SUFFIXES):
            return self.suffix in PARQUET_SUFFIXES
        with self.open() as stream:
            return stream.read(4) == b"PAR1"


def locate(location: str | os.PathLike[str]) -> File:
    try:
        return File(*fsspec.url_to_fs(os.fspath(location)))
    except (ImportError, ValueError, OSError) as error:
        reason = str(error).partition("\n")[0]  # without Java, HDFS lists every place that it has tried
        raise InputError(f"Cannot open this kind of URL: {reason}") from error


def find_files(location: str) -> list[File]:
    """The data files at `location`, with part-2 before part-10."""
    place = locate(location)
    place.system.invalidate_cache()  # fsspec remembers a listing for as long as the process lives
    with explained(place.system, f"Cannot list {place.path}", "Check that it can be reached and read."):
        return _files_at(place.system, place.path)


def _files_at(system: Any, path: str) -> list[File]:
    if system.isfile(path):
        return [File(system, path, system.size(path))]
    if system.isdir(path) or not glob.has_magic(path):
        root, found = path, _tables_in(system, path, set())
    else:
        root = re.split(r"[*?\[]", path)[0].rpartition("/")[0]
        found, seen = {}, set[str]()
        for name, details in sorted(_glob(system, path, root).items(), key=lambda item: _is_link(item[1])):
            if not _is_hidden(name, root):
                found |= _tables_in(system, name, seen) if _is_folder(system, details) else {name: details}
    refuse_table_formats(system, found)
    files = [File(system, name, _size(system, name, found[name]), _keys(name, root)) for name in found]
    files = [file for file in files if file.size or not _PLACEHOLDER.fullmatch(file.path.rpartition("/")[2])]
    if not files:
        raise InputError(f"There are no data files at {path}. Name a Parquet or CSV file, folder or glob.")
    if {file.suffix in PARQUET_SUFFIXES for file in files} == {True, False}:
        suffixes = listing(sorted({file.suffix for file in files}))
        raise InputError(f"{path} has files of several kinds ({suffixes}). Pick one kind with a glob.")
    return sorted(files, key=lambda file: _natural(file.path))


def _glob(system: Any, pattern: str, root: str) -> dict[str, Any]:
    try:
        return dict(system.glob(pattern, detail=True))
    except PermissionError:
        if not is_object_store(system):
            raise
    # fsspec asks for an object named `root`, which credentials for the prefix `root/` may not.
    entries = system.find(root, withdirs=True, detail=True)
    return {name: details for name, details in entries.items() if re.match(glob_translate(pattern), name)}


def _tables_in(system: Any, folder: str, seen: set[str]) -> dict[str, Any]:
    # An object store lists a whole tree in one request, and has neither links nor closed folders.
    entries = system.find(folder, detail=True).values() if system.async_impl else _walk(system, folder, seen)
    found = {entry["name"]: entry for entry in entries if not _is_hidden(entry["name"], folder)}
    tables = [name for name in found if File(system, name).suffix in (*PARQUET_SUFFIXES, *_CSV_SUFFIXES)]
    return {name: found[name] for name in tables} or found


def _walk(system: Any, root: str, seen: set[str]) -> Iterator[dict[str, Any]]:
    """fsspec's own walk leaves out linked and unreadable folders without a word."""
    pending = deque([root])
    while pending:
        folder = pending.pop()
        real = real_path(system, folder)
        if real in seen:  # as through a link named "latest"
            continue
        seen.add(real)
        try:
            entries = system.ls(folder, detail=True)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(
                f"Cannot list {folder}: {error.strerror or error}. Make it readable, or name the other "
                "folders with a glob."
            ) from None
        for entry in entries:
            if not _is_folder(system, entry):
                yield entry
            elif not _is_hidden(entry["name"], root):
                (pending.appendleft if _is_link(entry) else pending.append)(entry["name"])


def _is_link(details: dict[str, Any]) -> bool:
    return bool(details.get("islink"))


def _is_folder(system: Any, details: dict[str, Any]) -> bool:
    return bool(system.isdir(details["name"]) if _is_link(details) else details["type"] == "directory")


def _size(system: Any, path: str, details: dict[str, Any]) -> int:
    # A listing gives the size of a link, not of its file.
    return int(system.size(path) if _is_link(details) else details["size"])


def _is_hidden(path: str, root: str) -> bool:
    parts = path.removeprefix(root).split("/")
    return any(part.startswith(("_", ".")) and "=" not in part for part in parts)


def _keys(path: str, root: str) -> tuple[tuple[str, str | None], ...]:
    pairs = (folder.split("=", 1) for folder in path.removeprefix(root).split("/")[:-1] if "=" in folder)
    return tuple((unquote(key), None if value == _HIVE_MISSING else unquote(value)) for key, value in pairs)


def _natural(path: str) -> tuple[list[Any], str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path))], path
