"""A partition in compact form: what every pass after the first reads."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from dask.sizeof import sizeof
from distributed.utils import thread_state

from dxgb.data.categories import class_positions
from dxgb.data.fields import LABEL, NOUNS
from dxgb.data.schema import Array, Recoder, Schema, Values
from dxgb.data.spool import Spool

_HASHED_CELLS = 2**17


class Digests(NamedTuple):
    """Two hashes of a block: `rows` ignores the order of the rows, and `order` does not.

    A shuffle that is computed again may give the same rows in another order.
    """

    rows: int
    order: int


@dataclass(frozen=True, order=True)
class RowRange:
    """Rows `start` to `stop` of one partition."""

    partition: int
    start: int
    stop: int
    offset: int = 0  # the place of the partition's first row in the whole data set

    def __len__(self) -> int:
        return self.stop - self.start

    def within(self, block: Block) -> tuple[int, int]:
        """This range's start and stop within `block`, which is the whole partition or just this range."""
        return (0, len(self)) if block.rows == len(self) else (self.start, self.stop)


@dataclass(frozen=True, eq=False)
class Block:
    """One partition as float32 features of shape (rows, columns) and its fields, in memory or on disk."""

    partition: int
    rows: int
    schema: Schema
    features: Spool
    fields: Spool
    classes: pd.Index | None = None  # if set, labels are positions in it
    texts: Mapping[int, int] = field(default_factory=dict)  # by column of plain text, its filled rows
    label_source: str = ""
    paired: bool = True  # False while the fields, split elsewhere than the features, are still to come
    cut_from: Digests | None = None  # those of the whole partition, if this is a part of it

    @property
    def sparse(self) -> bool:
        return "indptr" in self.features.names

    @property
    def nbytes(self) -> int:
        return self.features.nbytes + self.fields.nbytes

    def values(self, start: int = 0, stop: int | None = None) -> Values:
        """Read the features of rows `start` to `stop`, as float32 of shape (rows, columns)."""
        stop = self.rows if stop is None else stop
        if not self.sparse:
            return self.features.read("values", start, stop)
        bounds = self.features.read("indptr", start, stop + 1)
        data, indices = (self.features.read(name, bounds[0], bounds[-1]) for name in ("data", "indices"))
        shape = (len(bounds) - 1, self.schema.width)
        return scipy.sparse.csr_matrix((data, indices, bounds - bounds[0]), shape=shape)

    def read_fields(self, start: int = 0, stop: int | None = None) -> dict[str, Array]:
        return {name: self.fields.read(name, start, stop) for name in self.fields.names if name in NOUNS}

    def with_rows(self, values: Values, fields: Mapping[str, Array], **changes: Any) -> Block:
        """A block like this one with other rows."""
        return replace(
            self, rows=values.shape[0], features=spool_values(values), fields=Spool(fields), **changes
        )

    def cut(self, start: int, stop: int) -> Block:
        """Return rows `start` to `stop` as a block of their own, to send to another worker."""
        return self.with_rows(self.values(start, stop), self.read_fields(start, stop), cut_from=self.digests)

    def take(self, rows: Array) -> Block:
        fields = {name: array[rows] for name, array in self.read_fields().items()}
        return self.with_rows(self.values()[rows], fields, texts={})

    @cached_property
    def digests(self) -> Digests:
        rows = _hash_rows(self.values(), seed=0)
        for name, array in self.read_fields().items():
            words = np.ascontiguousarray(array).view(np.float32).reshape(self.rows, -1 if self.rows else 1)
            rows += _hash_rows(words, seed=zlib.crc32(name.encode()))
        names = [self.schema.to_json(), None if self.classes is None else self.classes.tolist()]
        rows = scramble(rows ^ np.uint64(zlib.crc32(repr(names).encode())))
        return Digests(int(rows.sum()), int(rows @ np.arange(1, 2 * self.rows, 2, dtype=np.uint64)))


def _size_of_block(block: Block) -> int:
    """The size to tell Dask: all of the block inside a task, and only its part in memory outside one.

    Dask asks inside the task to plan transfers, and again outside it to decide what to spill.
    """
    in_task = hasattr(thread_state, "key")
    return block.nbytes if in_task else block.features.resident_bytes + block.fields.resident_bytes


sizeof.register(Block, _size_of_block)


def spool_values(values: Values, *, in_memory: bool = False) -> Spool:
    if scipy.sparse.issparse(values):
        arrays = {"data": values.data, "indices": values.indices, "indptr": values.indptr}
        return Spool(arrays, in_memory=in_memory)
    return Spool({"values": values}, in_memory=in_memory)


def stack(parts: Sequence[Values]) -> Values:
    if len(parts) == 1:
        return parts[0]
    return scipy.sparse.vstack(parts, "csr") if scipy.sparse.issparse(parts[0]) else np.concatenate(parts)


def stack_fields(parts: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts]) for name in (parts[0] if parts else ())}


def fields_in(block: Block, classes: pd.Index | None, start: int = 0, stop: int | None = None) -> Any:
    """A block's fields, with its labels as positions in `classes`."""
    fields = block.read_fields(start, stop)
    if classes is not None and block.classes is not None:  # plain numbers are positions already
        positions = class_positions(classes, block.classes).astype(np.float32)
        fields[LABEL] = positions[fields[LABEL].astype(np.intp)]
    return fields


def join(blocks: Sequence[Block], partition: int, schema: Schema, classes: pd.Index | None) -> Block:
    """Stack blocks into one, recoded to `schema` and `classes`."""
    blocks = [block for block in blocks if block.rows] or blocks[:1]
    values = stack([Recoder(schema, block.schema)(block.values()) for block in blocks])
    fields = stack_fields([fields_in(block, classes) for block in blocks])
    return blocks[0].with_rows(values, fields, partition=partition, schema=schema, classes=classes)


def scramble(keys: Array) -> Array:
    """Spread 64-bit keys evenly, with the constants of SplitMix64."""
    mixed = keys.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed


def _hash_rows(values: Values, seed: int) -> Array:
    rows, width = values.shape
    if scipy.sparse.issparse(values):
        cells = scramble(values.indices.astype(np.uint64) << np.uint64(32) | values.data.view(np.uint32))
        totals: Array = np.append(np.uint64(0), np.cumsum(cells))[values.indptr]
        return np.diff(totals)
    factors = scramble(np.arange(seed, seed + width)) | np.uint64(1)
    hashes, step = np.empty(rows, np.uint64), max(1, _HASHED_CELLS // max(1, width))
    for start in range(0, rows, step):
        hashes[start : start + step] = values[start : start + step].view(np.uint32) @ factors
    return hashes
