"""A table in Parquet or CSV files, as a lazy Dask frame whose partitions depend on the files alone."""

import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import pyarrow as pa
from dask.dataframe.utils import clear_known_categories

from dxgb.errors import InputError, listing
from dxgb.io.columns import Column, Mapper, as_frame, find_column, find_columns, matching
from dxgb.io.csv_reading import CsvFormat
from dxgb.io.locations import find_files
from dxgb.io.parquet_reading import ParquetFormat
from dxgb.io.stores import patiently


class Table:
    """The files at a path, folder, glob or URL. Opening it reads only the first file's header.

    A CSV row whose cells are all empty is left out, unless `keep_empty_rows` is set.
    """

    def __init__(self, location: str, decimal: str | None = None, *, keep_empty_rows: bool = False) -> None:
        self.files = find_files(location)
        first = self.files[0]
        self._format: Any = ParquetFormat() if first.is_parquet() else CsvFormat(decimal, keep_empty_rows)
        self._first = self._format.inspect(first)
        self._names = first.with_keys(self._first.names)

    def find(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        return self._names[find_column(name, self._names, self.files[0].path)]

    def check(self, columns: Sequence[Column]) -> None:
        find_columns(columns, self._names, self.files[0].path)

    def others(self, names: Sequence[str]) -> list[str]:
        """The columns apart from `names`, from an index, and from those with no name."""
        return _others(self._first, names)

    def read(
        self, columns: Sequence[Column], mapper: Mapper = map, ignored: Sequence[str] | None = None
    ) -> dd.DataFrame:
        """`mapper` runs the tasks that look through the files. With `ignored`, they may have nothing else."""
        headers = [self._first, *mapper(self._format.inspect, self.files[1:])]
        for header in headers:
            find_columns(columns, header.file.with_keys(header.names), header.file.path)
        if ignored is not None:
            self._check_rest(headers, [column.name for column in columns], ignored)
        types, parts = self._format.plan(headers, columns, mapper)
        meta = clear_known_categories(as_frame(columns, [pa.array([], kind) for kind in types]))
        read = partial(self._format.read, columns=columns, types=types)
        with dask.config.set({"dataframe.convert-string": False}):
            frame: dd.DataFrame = dd.from_map(
                _read_part,
                parts,
                args=[read, self.files[0].system],
                meta=meta,
                enforce_metadata=False,
                label=f"read-{uuid.uuid4().hex}",
            )
        return frame

    def _check_rest(self, headers: Sequence[Any], wanted: Sequence[str], ignored: Sequence[str]) -> None:
        for name in ignored:
            # A misspelt name would let its column into the model.
            if not any(matching(name, header.file.with_keys(header.names)) for header in headers):
                self.find(name)
        for header in headers:
            if extra := _others(header, [*wanted, *ignored]):
                raise InputError(
                    f"{header.file.path} has columns that {self.files[0].path} lacks: {listing(extra)}. "
                    "Give every file the same columns, or leave these out with --ignore."
                )


def _read_part(part: Any, read: Any, system: Any) -> Any:
    return patiently(system, partial(read, part))


def _others(header: Any, names: Sequence[str]) -> list[str]:
    own = header.file.with_keys(header.names)
    inexact = set(names).difference(own)
    skipped = {"", *header.index, *names, *(own[index] for name in inexact for index in matching(name, own))}
    return [name for name in own if name not in skipped]
