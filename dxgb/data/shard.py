"""One rank's rows of a data set."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from dxgb.data.block import Block, RowRange, fields_in, stack, stack_fields
from dxgb.data.fields import LABEL
from dxgb.data.ordering import RowOrder
from dxgb.data.schema import Array, Recoder, Schema, Values

BATCH_BYTES = 8 * 2**20


class Shard:
    """One rank's rows of a data set. The fields are in memory, and the features are read in batches."""

    def __init__(
        self,
        blocks: Mapping[RowRange, Block],
        schema: Schema,
        classes: pd.Index | None,
        missing_codes: Mapping[int, int],
    ) -> None:
        """Gather the blocks into a shard whose rows follow `schema`.

        Each block is either the whole partition of its range, or just that range.
        """
        self.schema = schema
        self.rows = sum(len(rows) for rows in blocks)
        self.nbytes = sum(block.nbytes * len(rows) // block.rows for rows, block in blocks.items())
        self.fields = stack_fields(
            [fields_in(block, classes, *rows.within(block)) for rows, block in blocks.items()]
        )
        self._blocks = blocks
        self._orders: list[Array] = []  # for each batch, the order of its rows
        self._recoders = [Recoder(schema, block.schema, missing_codes) for block in blocks.values()]

    def put_similar_rows_together(self) -> None:
        """Reorder each batch so that similar rows are neighbours.

        From here on, the fields, positions and batches are all in the new order.
        """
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
        """Each row's place in the whole data set, with shape (rows,)."""
        ranges = [rows.offset + np.arange(rows.start, rows.stop) for rows in self._blocks]
        return self._reordered(np.concatenate(ranges)) if ranges else np.empty(0, np.int64)

    def batches(self, nbytes: int = BATCH_BYTES) -> Iterator[Values]:
        """Yield the features in batches of about `nbytes`, each of shape (batch rows, columns).

        Once the rows have been reordered, only the default size may be used.
        """
        for number, values in enumerate(self._read(nbytes)):
            yield values.take(self._orders[number], axis=0) if self._orders else values

    def _read(self, nbytes: int) -> Iterator[Values]:
        rows = max(1, nbytes * self.rows // max(1, self.nbytes))
        pending, pending_rows = [], 0
        for (row_range, block), recode in zip(self._blocks.items(), self._recoders, strict=True):
            first, stop = row_range.within(block)
            for start in range(first, stop, rows):
                pending.append(recode(block.values(start, min(start + rows, stop))))
                pending_rows += pending[-1].shape[0]
                if 2 * pending_rows >= rows:
                    yield stack(pending)
                    pending, pending_rows = [], 0
        if pending:
            yield stack(pending)
