"""The tasks that turn a partition into a block and give its rows their labels."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from distributed import get_worker

from dxgb.data import tables
from dxgb.data.alignment import hash_index, in_order_of
from dxgb.data.block import Block, spool_values
from dxgb.data.containers import has_index, plain
from dxgb.data.fields import LABEL, NOUNS, encode_fields, source
from dxgb.data.schema import Schema, Values
from dxgb.data.spool import Spool, use_disk_of
from dxgb.errors import InputError, listing

_INDEX = "index"


@dataclass(frozen=True)
class Reading:
    """How to read every partition of one data set."""

    columns: tuple[Hashable, ...] | None = None  # that each partition of a frame must have
    named: Mapping[str, Any] = field(default_factory=dict)  # the fields that are columns of the data
    beside: tuple[str, ...] = ()  # the fields that are collections of their own
    missing: float | None = None
    feature_names: Sequence[str] | None = None
    feature_types: Sequence[str] | None = None
    as_classes: bool = False
    held: bool = False  # the partitions stay in memory anyway, so a view of one costs nothing


def load(partition: int, reading: Reading, given: Any, *parts: Any) -> Block:
    """Check one partition and convert it to a block.

    `parts` has an entry for each field in `reading.beside`: its partition of the same number, or None.
    """
    use_disk_of(get_worker())
    table = plain(given, "features")
    beside = {
        name: None if part is None else plain(part, NOUNS[name])
        for name, part in zip(reading.beside, parts, strict=True)
    }
    columns: dict[str, Any] = {}
    if isinstance(table, pd.DataFrame):
        table, columns = _split_frame(table, partition, reading)
    values, schema = tables.encode(table, reading.missing)
    schema = tables.describe(schema, reading.feature_names, reading.feature_types)
    _check_values(values, schema, partition)
    rows = values.shape[0]
    index = table.index if has_index(table) else None
    paired = all(_matches(part, rows, index) for part in beside.values())
    columns |= beside if paired else {}
    fields, classes = encode_fields(columns, partition, reading.as_classes)
    if LABEL in beside and paired and isinstance(table, pd.DataFrame):
        _check_label_is_no_feature(table, beside[LABEL])
    if beside and index is not None:
        fields[_INDEX] = hash_index(index)
    return Block(
        partition=partition,
        rows=rows,
        schema=schema,
        features=spool_values(values, in_memory=reading.held and _is_view(values, given)),
        fields=Spool(fields),
        classes=classes,
        texts={
            i: int(table.iloc[:, i].count()) for i in schema.categories if tables.is_text(table.iloc[:, i])
        },
        label_source=source(columns.get(LABEL)),
        paired=paired,
    )


def attach(block: Block, reading: Reading, spans: Mapping[str, Sequence[Sequence[Any]]]) -> Block:
    """Give a block the fields that lie in other partitions, as (partition, start, stop) for each field."""
    if not block.rows:
        return replace(block, paired=True)
    columns = {name: _gather(parts, NOUNS[name]) for name, parts in spans.items()}
    if _INDEX in block.fields.names:
        index = block.fields.read(_INDEX)
        columns = {
            name: in_order_of(index, name, column, block.partition) for name, column in columns.items()
        }
    fields, classes = encode_fields(columns, block.partition, reading.as_classes)
    if LABEL in columns:
        block = replace(block, classes=classes, label_source=source(columns[LABEL]))
    return replace(block, fields=Spool(block.read_fields() | fields), paired=True)


def side_by_side(tiles: Sequence[Any]) -> Any:
    """Join the chunks of one row of a Dask array, from left to right."""
    if len(tiles) == 1:
        return tiles[0]
    tiles = [plain(tile, "features") for tile in tiles]
    if hasattr(tiles[0], "tocsr"):
        return scipy.sparse.hstack([tile.tocsr() for tile in tiles], "csr")
    return pd.concat(tiles, axis=1) if isinstance(tiles[0], pd.DataFrame) else np.hstack(tiles)


def _split_frame(frame: pd.DataFrame, partition: int, reading: Reading) -> tuple[Any, dict[str, Any]]:
    if reading.columns is not None and tuple(frame.columns) != reading.columns:
        if odd := set(frame.columns) ^ set(reading.columns):
            raise InputError(
                f"Partition {partition} has other columns than the frame declares: only one of them has "
                f"{listing(sorted(odd, key=str))}. Give every partition the same columns."
            )
        frame = frame[list(reading.columns)]
    columns = {name: frame[column] for name, column in reading.named.items()}
    for column in reading.named.values():
        frame = frame.drop(columns=column, errors="ignore")
    return frame, columns


def _check_values(values: Values, schema: Schema, partition: int) -> None:
    sparse = scipy.sparse.issparse(values)
    if (infinite := np.isinf(values.data if sparse else values)).any():
        columns = values.indices[infinite] if sparse else np.nonzero(infinite)[1]
        raise InputError(
            f"Partition {partition} has {np.count_nonzero(columns == columns[0]):,} values in "
            f"{schema.column(columns[0])} that are infinite or too large for float32. "
            "Replace them with NaN or clip them."
        )
    for index in set(schema.categorical) - set(schema.categories):
        codes = values[:, index].data if sparse else values[:, index]
        if (bad := (codes < 0) | (codes >= 2**24) | (codes % 1 > 0)).any():
            raise InputError(
                f"Partition {partition} has {codes[bad][0]:g} in {schema.column(index)}, which feature_types "
                "calls categorical. Use whole codes from 0, or give the column the category dtype."
            )


def _check_label_is_no_feature(frame: pd.DataFrame, labels: Any) -> None:
    name = getattr(labels, "name", None)
    if name is None or name not in frame.columns:
        return
    if labels.set_axis(frame.index).equals(frame[name]) and labels.nunique() > 1:
        raise InputError(
            f'The labels are also among the features, as column "{name}", so the model would only copy '
            f'them. Pass the labels as "{name}", or drop that column from the data.'
        )


def _is_view(values: Values, table: Any) -> bool:
    if scipy.sparse.issparse(values) and scipy.sparse.issparse(table):
        values, table = values.data, table.data
    return isinstance(table, np.ndarray) and np.may_share_memory(values, table)


def _matches(part: Any, rows: int, index: pd.Index | None) -> bool:
    if part is None or len(part) != rows:
        return False
    return index is None or not has_index(part) or index.equals(part.index)


def _gather(spans: Sequence[Sequence[Any]], noun: str) -> Any:
    spans = [(plain(part, noun), start, stop) for part, start, stop in spans]
    if isinstance(spans[0][0], pd.Series | pd.DataFrame):
        return pd.concat([part.iloc[start:stop] for part, start, stop in spans])
    return np.concatenate([part[start:stop] for part, start, stop in spans])
