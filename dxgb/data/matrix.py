"""The XGBoost matrix of a shard."""

import uuid
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Any, override

import numpy as np
import xgboost

from dxgb.data.bins import run_starts
from dxgb.data.block import stack
from dxgb.data.fields import LABEL, LOWER, MARGIN, QID, UPPER, WEIGHT
from dxgb.data.schema import Array, Values
from dxgb.data.shard import BATCH_BYTES, Shard
from dxgb.data.spool import scratch_directory
from dxgb.errors import InputError

_PAGE_BYTES = 32 * 2**20


class Storage(StrEnum):
    """How XGBoost holds a matrix."""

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
    """A `Matrix` of bin numbers, held in memory."""


class _PagedMatrix(Matrix, xgboost.ExtMemQuantileDMatrix):
    """A `Matrix` of bin numbers, held in pages on the scratch disk."""


def build_matrix(
    shard: Shard, storage: Storage, edges: Values, max_bin: int, threads: int, check: Callable[[], None]
) -> Matrix:
    """Build a shard's XGBoost matrix, binned at `edges` unless its storage is raw.

    `check` is called between batches, and raises to stop the work.
    """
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
    """The iterator through which XGBoost reads a shard, one batch at a time."""

    def __init__(
        self, shard: Shard, storage: Storage, types: list[str] | None, check: Callable[[], None]
    ) -> None:
        paged = storage is Storage.PAGED
        prefix = Path(scratch_directory() or ".", f"dxgb-{uuid.uuid4().hex}")
        super().__init__(cache_prefix=str(prefix) if paged else None, on_host=False)
        self._shard, self._types, self._check = shard, types, check
        self._nbytes = _PAGE_BYTES if paged else BATCH_BYTES
        self.reset()

    def reset(self) -> None:
        self._pending = self._shard.batches(self._nbytes)

    def next(self, input_data: Callable[..., None]) -> bool:
        self._check()
        if (values := next(self._pending, None)) is not None:
            input_data(data=values, feature_types=self._types)
        return values is not None
