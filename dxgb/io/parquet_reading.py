"""Parquet files as partitions of whole row groups."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dxgb.errors import InputError
from dxgb.io import cells
from dxgb.io.columns import Column, Kind, Mapper, as_frame, find_columns
from dxgb.io.locations import File
from dxgb.io.spelling import as_names, as_text, by_value, is_number, respell

PARTITION_CELLS = 2**23
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True)
class Footer:
    """A Parquet file's own account of its columns and row groups."""

    file: File
    names: tuple[str, ...]
    types: tuple[Any, ...]
    group_rows: tuple[int, ...]
    index: tuple[str, ...]  # the columns that were a pandas index


@dataclass(frozen=True)
class _Part:
    """One partition: consecutive row groups of one file."""

    file: File
    groups: list[int]
    names: list[str]  # the file's own, for the wanted columns
    numeric: frozenset[int]  # the positions of those that any file of the table stores as numbers


class ParquetFormat:
    """The reader of Parquet files for a `Table`. It plans from their footers alone."""

    @staticmethod
    def inspect(file: File) -> Footer:
        with _opened(file) as parquet:
            schema, metadata = parquet.schema_arrow, parquet.metadata
        rows = tuple(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        index = [
            name for name in (schema.pandas_metadata or {}).get("index_columns", []) if name in schema.names
        ]
        names = tuple("" if _UNNAMED_INDEX.fullmatch(name) else name for name in schema.names)
        return Footer(file, names, tuple(map(_plain, schema.types)), rows, tuple(index))

    def plan(
        self, footers: Sequence[Footer], columns: Sequence[Column], mapper: Mapper
    ) -> tuple[list[Any], list[_Part]]:
        """The type of each column, and the partitions."""
        types = [pa.null()] * len(columns)
        in_folders: dict[int, cells.Census] = {}
        numeric, runs = set(), []
        for footer in footers:
            file, names = footer.file, footer.file.with_keys(footer.names)
            positions = find_columns(columns, names, file.path)
            for index, position in enumerate(positions):
                if position < len(footer.types):
                    types[index] = _unite(types[index], footer.types[position], columns[index], file)
                    if is_number(footer.types[position]):
                        numeric.add(index)
                else:
                    census = cells.take_census(file.key_column(names[position], 1), file.path)
                    in_folders.setdefault(index, cells.Census()).add(census)
            runs += [(file, groups, [names[p] for p in positions]) for groups in _runs_of_groups(footer)]
        for index, census in in_folders.items():
            kind = cells.choose_type(columns[index], census)
            types[index] = _unite(types[index], kind, columns[index], footers[-1].file)
        anywhere = frozenset(numeric)
        parts = [_Part(*run, anywhere) for run in runs]
        return [pa.float64() if kind == pa.null() else kind for kind in types], parts

    @staticmethod
    def read(part: _Part, columns: Sequence[Column], types: Sequence[Any]) -> pd.DataFrame:
        with _opened(part.file) as parquet:
            stored = set(part.names) & set(parquet.schema_arrow.names)
            table = parquet.read_row_groups(part.groups, sorted(stored), use_threads=False)
        arrays = []
        for index, (name, column, kind) in enumerate(zip(part.names, columns, types, strict=True)):
            if name in stored:
                values = table[name].cast(_plain(table[name].type))
            else:
                values = cells.convert(part.file.key_column(name, table.num_rows), column, kind, ".")
            arrays.append(_as_type(values, column, kind, index in part.numeric))
        return as_frame(columns, arrays)


def _as_type(values: Any, column: Column, kind: Any, numeric: bool) -> Any:
    if kind != pa.string():
        return values.cast(kind, safe=False)
    if column.kind not in (Kind.CATEGORY, Kind.CODE):
        return as_text(values)
    if numeric and not column.known and values.type == pa.string():
        return respell(values, by_value)  # to agree with the files that have numbers here
    return values if column.kind is Kind.CATEGORY else as_names(values, (), column.name)


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    with file.open() as stream:
        try:
            yield pq.ParquetFile(stream)
        except pa.ArrowException as error:
            raise InputError(f"{file.path} is not a whole Parquet file ({error}). Write it again.") from error


def _plain(kind: Any) -> Any:
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    return pa.string() if kind in (pa.large_string(), pa.string_view()) else kind


def _unite(earlier: Any, kind: Any, column: Column, file: File) -> Any:
    if column.kind in (Kind.CATEGORY, Kind.TEXT):
        return pa.string()
    if pa.types.is_decimal(kind) and column.kind is not Kind.VERBATIM:
        kind = pa.string() if column.kind is Kind.CODE else pa.float64()
    if column.kind in (Kind.CODE, Kind.VERBATIM) and _would_change(earlier, kind):
        return pa.string()
    try:
        schemas = [pa.schema({"": earlier}), pa.schema({"": kind})]
        return (
            earlier if earlier == kind else pa.unify_schemas(schemas, promote_options="permissive").types[0]
        )
    except pa.ArrowException:
        raise InputError(
            f"{file.path} has {kind} in column {column.name!r}, where the files before it have {earlier}. "
            "Write the column with one type."
        ) from None


def _would_change(one: Any, other: Any) -> bool:
    """Whether only text holds the codes of both types unchanged: a float rounds a long integer."""
    if one == other or all(map(pa.types.is_signed_integer, (one, other))):
        return False
    return all(is_number(kind) or kind == pa.string() for kind in (one, other))


def _runs_of_groups(footer: Footer) -> list[list[int]]:
    runs: list[list[int]] = [[]]
    size = 0
    for group, rows in enumerate(footer.group_rows):
        if size and size + rows * len(footer.names) > PARTITION_CELLS:
            runs.append([])
            size = 0
        runs[-1].append(group)
        size += rows * len(footer.names)
    return runs
