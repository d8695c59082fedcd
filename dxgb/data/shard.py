"""One rank's rows of a data set, and the XGBoost matrix made of them."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, override

import numpy as np
import pandas as pd
import xgboost

from dxgb.data.bins import run_starts
from dxgb.data.block import Block, fields_in, stack, stack_fields
from dxgb.data.fields import LABEL, LOWER, MARGIN, QID, UPPER, WEIGHT
from dxgb.data.ordering import RowOrder
from dxgb.data.schema import Array, Recoder, Schema, Values
from dxgb.data.spool import scratch_directory
from dxgb.errors import InputError

_BATCH_BYTES = 8 * 2**20
_PAGE_BYTES = 32 * 2**20


class Storage(StrEnum):
    BINNED = "binned"
    PAGED = "paged"  # binned, in XGBoost's external memory
    RAW = "raw"


class Matrix(xgboost.DMatrix):
    """A DMatrix that shows an objective or a metric the user's base margin, whichever dxgb has set on it."""

    given_margin: Array

    @override
    def get_base_margin(self) -> Array:
        return self.given_margin.copy()


class _BinnedMatrix(Matrix, xgboost.QuantileDMatrix):
    pass


class _PagedMatrix(Matrix, xgboost.ExtMemQuantileDMatrix):
    pass


@dataclass(frozen=True)
class Span:
    """Rows `start` to `stop` of a block. The first is row `position` of the whole data set."""

    block: Block
    start: int
    stop: int
    position: int


class Shard:
    """Features are read in batches and never held whole. They follow `schema`, and labels `classes`."""

    def __init__(
        self,
        spans: Sequence[Span],
        schema: Schema,
        classes: pd.Index | None,
        missing_codes: Mapping[int, int],
    ) -> None:
        self.schema = schema
        self.rows = sum(span.stop - span.start for span in spans)
        self.nbytes = sum(span.block.nbytes * (span.stop - span.start) // span.block.rows for span in spans)
        self.fields = stack_fields([fields_in(span.block, classes, span.start, span.stop) for span in spans])
        self._spans = spans
        self._orders: list[Array] = []  # of each batch
        self._recoders = [Recoder(schema, span.block.schema, missing_codes) for span in spans]

    def put_similar_rows_together(self) -> None:
        """Within each batch. From here on the fields, positions and batches are in the new order."""
        if self._orders:
            return
        rule, orders, start = None, [], 0
        for values in self.batches():
            labels = self.fields[LABEL][start : start + len(values)]
            rule = rule or RowOrder(values, labels)
            orders.append(rule(values, labels))
            start += len(values)
        self._orders = orders
        self.fields = {name: self._reordered(array) for name, array in self.fields.items()}

    def _reordered(self, array: Array) -> Array:
        if not self._orders:
            return array
        parts = np.split(array, np.cumsum([len(order) for order in self._orders[:-1]], dtype=np.intp))
        return np.concatenate([part[order] for part, order in zip(parts, self._orders, strict=True)])

    def positions(self) -> Array:
        """Each row's place in the whole data set."""
        ranges = [np.arange(span.position, span.position + span.stop - span.start) for span in self._spans]
        return self._reordered(np.concatenate(ranges)) if ranges else np.empty(0, np.int64)

    def batches(self, nbytes: int = _BATCH_BYTES) -> Iterator[Values]:
        """Only a shard in its first order can be read in batches of another size."""
        for number, values in enumerate(self._read(nbytes)):
            yield values.take(self._orders[number], axis=0) if self._orders else values

    def _read(self, nbytes: int) -> Iterator[Values]:
        rows = max(1, nbytes * self.rows // max(1, self.nbytes))
        pending, pending_rows = [], 0
        for span, recode in zip(self._spans, self._recoders, strict=True):
            for start in range(span.start, span.stop, rows):
                pending.append(recode(span.block.values(start, min(start + rows, span.stop))))
                pending_rows += pending[-1].shape[0]
                if 2 * pending_rows >= rows:
                    yield stack(pending)
                    pending, pending_rows = [], 0
        if pending:
            yield stack(pending)


def build_matrix(
    shard: Shard, storage: Storage, edges: Values, max_bin: int, threads: int, check: Callable[[], None]
) -> Matrix:
    """`check` is called between batches, and raises to stop the work."""
    types = list(shard.schema.settled().types or ()) or None
    common: dict[str, Any] = {"nthread": threads, "enable_categorical": True}
    if storage is Storage.RAW:
        matrix = Matrix(stack(list(shard.batches())), feature_types=types, **common)
    else:
        reference = xgboost.QuantileDMatrix(edges, feature_types=types, max_bin=max_bin, **common)
        kind = _PagedMatrix if storage is Storage.PAGED else _BinnedMatrix
        matrix = kind(_Batches(shard, storage, types, check), ref=reference, max_bin=max_bin, **common)
    matrix.feature_names = list(shard.schema.names) if shard.schema.names else None
    set_fields(matrix, shard.fields)
    return matrix


def set_fields(matrix: Matrix, fields: dict[str, Array]) -> None:
    info: dict[str, Any] = {name: fields[name] for name in (LABEL, WEIGHT, LOWER, UPPER) if name in fields}
    if QID in fields:
        starts = run_starts(fields[QID])
        info["group"] = np.diff(starts, append=len(fields[QID]))
        if WEIGHT in fields:
            info[WEIGHT] = fields[WEIGHT][starts]
            if (uneven := np.repeat(info[WEIGHT], info["group"]) != fields[WEIGHT]).any():
                raise InputError(
                    f"The rows of one query have different weights, such as {fields[WEIGHT][uneven][0]:g}. "
                    "Ranking weighs whole queries: give all rows of a query the same weight."
                )
    matrix.set_info(**info)
    matrix.given_margin = fields.get(MARGIN, np.empty(0, np.float32))


class _Batches(xgboost.DataIter):
    def __init__(
        self, shard: Shard, storage: Storage, types: list[str] | None, check: Callable[[], None]
    ) -> None:
        paged = storage is Storage.PAGED
        prefix = Path(scratch_directory() or ".", f"dxgb-{uuid.uuid4().hex}")
        super().__init__(cache_prefix=str(prefix) if paged else None, on_host=False)
        self._shard, self._types, self._check = shard, types, check
        self._nbytes = _PAGE_BYTES if paged else _BATCH_BYTES
        self.reset()

    def reset(self) -> None:
        self._pending = self._shard.batches(self._nbytes)

    def next(self, input_data: Callable[..., None]) -> bool:
        self._check()
        if (values := next(self._pending, None)) is not None:
            input_data(data=values, feature_types=self._types)
        return values is not None
