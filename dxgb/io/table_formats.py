"""Folders whose own log says which of their files and rows count, so that reading all would be wrong."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from dxgb.errors import InputError
from dxgb.io.drafts import real_path

# What a table's folder holds, the format's name, and what reads it.
_MARKED_BY = {
    "_delta_log": ("Delta Lake", "the deltalake package or Spark"),
    ".hoodie": ("Hudi", "the hudi package or Spark"),
    "_spark_metadata": ("Spark streaming", "Spark"),
    "schema/schema-0": ("Paimon", "pypaimon, Flink or Spark"),
    "_versions": ("Lance", "the pylance package"),
}
_ICEBERG_LOG = re.compile(r".*\.metadata\.json(\.gz)?")
_ACID_FOLDER = re.compile(r"(base|(delete_)?delta_\d{7})_\d{7}(_\d{4})?(_v\d+)?")
_DUCKLAKE_FILE = re.compile(r"ducklake-[0-9a-f-]{36}(-delete)?\.parquet")


def refuse_table_formats(system: Any, paths: Iterable[str]) -> None:
    """Raise if any of these files lies in such a table, however deep."""
    seen: set[str] = set()
    for path in paths:
        folder, _, name = real_path(system, path).rpartition("/")
        if _DUCKLAKE_FILE.fullmatch(name):
            raise _refusal(folder, "DuckLake", "DuckDB")
        while folder and folder not in seen:
            seen.add(folder)
            _check(system, folder)
            folder = folder.rpartition("/")[0]


def _check(system: Any, folder: str) -> None:
    parent, _, name = folder.rpartition("/")
    if _ACID_FOLDER.fullmatch(name):
        raise _refusal(parent, "Hive ACID", "Hive or Trino")
    for marker, (kind, reader) in _MARKED_BY.items():
        if _is_visible(system, f"{folder}/{marker}"):
            raise _refusal(folder, kind, reader)
    log = f"{folder}/metadata"
    if _is_visible(system, log) and any(map(_ICEBERG_LOG.fullmatch, system.ls(log, detail=False))):
        raise _refusal(folder, "Iceberg", "pyiceberg or Spark")


def _is_visible(system: Any, path: str) -> bool:
    """Above the prefix that they are limited to, credentials may allow only listing, or nothing."""
    for probe in (system.exists, system.isdir):
        with suppress(PermissionError):
            return bool(probe(path))
    return False


def _refusal(folder: str, kind: str, reader: str) -> InputError:
    return InputError(
        f"{folder} is a table in the {kind} format, whose files can hold rows that were removed, replaced or "
        f"never committed. Read it with {reader}, and write its rows as plain Parquet in another folder."
    )
