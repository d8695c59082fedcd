"""Writing one file, under the very name given, whole or not at all."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from fsspec.compression import compr
from fsspec.implementations.local import LocalFileSystem

from dxgb.errors import InputError
from dxgb.io.drafts import real_path, replacing, try_writing, write_whole
from dxgb.io.locations import PARQUET_SUFFIXES, File, locate
from dxgb.io.spelling import as_text
from dxgb.io.stores import explained

_FORMULA = r"(?s)^(\s*[-+=@].|[\t\r])"
_SIGNED_NUMBER = r"^[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"


class Output:
    """A file to be written later. Creating it proves that it can be."""

    def __init__(self, location: str, inputs: Iterable[File] = ()) -> None:
        self._file = locate(location)
        self._target = _real(self._file)
        if _url(self._target) in (_url(_real(file)) for file in inputs):
            raise InputError(f"{self._file.path} is an input too, and would be lost. Choose another output.")
        with self._explained():
            if location.endswith("/") or self._file.system.isdir(self._target.path):
                raise InputError(f"{self._file.path} is a folder. Name the file to write.")
            if not self._is_device():
                try_writing(self._target.system, self._target.path.rpartition("/")[0])

    @property
    def suffix(self) -> str:
        return self._file.suffix

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self._is_device():
            with Path(self._file.path).open("wb") as stream:
                yield stream
            return
        with (
            self._explained(),
            replacing(self._target.system, self._target.path) as raw,
            ExitStack() as stack,
        ):
            packer = compr[self._file.compression]
            yield stack.enter_context(packer(raw, mode="wb")) if self._file.compression else raw

    def write(self, content: bytes) -> None:
        if self._is_device() or self._file.compression:
            with self.open() as stream:
                stream.write(content)
        else:
            with self._explained():
                write_whole(self._target.system, self._target.path, content)

    def write_table(self, tables: Iterable[Any]) -> int:
        """Write Arrow tables with the same columns one after another, and return the number of rows."""
        rows = 0
        with self.open() as stream, ExitStack() as stack:
            for number, table in enumerate(tables):
                if self.suffix in PARQUET_SUFFIXES:
                    if not number:
                        writer = stack.enter_context(pq.ParquetWriter(stream, table.schema))
                    writer.write_table(table)
                else:
                    stream.write(_as_csv(table, "\t" if self.suffix == ".tsv" else ",", header=not number))
                rows += table.num_rows
        return rows

    def _is_device(self) -> bool:
        """Such as /dev/stdout or a pipe, which must be written to and never replaced."""
        path = Path(self._file.path)
        return isinstance(self._file.system, LocalFileSystem) and path.exists() and not path.is_file()

    def _explained(self) -> AbstractContextManager[None]:
        return explained(self._file.system, f"Cannot write {self._file.path}", "Choose another place.")


def _real(file: File) -> File:
    return File(file.system, real_path(file.system, file.path))


def _url(file: File) -> str:
    return str(file.system.unstrip_protocol(file.path))


def _as_csv(table: Any, separator: str, header: bool) -> bytes:
    names = io.StringIO()
    if header:
        csv.writer(names, delimiter=separator, lineterminator="\n").writerow(
            _inert(pa.array(table.column_names)).to_pylist()
        )
    columns = list(map(_as_written, table.columns))
    texts = [cells for cells in columns if cells.type == pa.string()]
    # Arrow quotes all text or none.
    quoted = any(pc.any(pc.match_substring_regex(cells, '["\r\n,;\t]')).as_py() for cells in texts)
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="needed" if quoted else "none"
    )
    rows = io.BytesIO()
    pyarrow.csv.write_csv(pa.table(columns, names=table.column_names), rows, options)
    return names.getvalue().encode() + rows.getvalue()


def _as_written(cells: Any) -> Any:
    if cells.type == pa.float64():  # an id, as XGBoost's results have 32 bits
        return as_text(cells)
    return _inert(cells) if cells.type == pa.string() else cells


def _inert(cells: Any) -> Any:
    """An apostrophe in front keeps a spreadsheet from running text as a formula."""
    runs = pc.and_not(
        pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_NUMBER)
    )
    return pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)
