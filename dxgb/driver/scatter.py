"""Describing a rank's rows, and the tasks that bring them to its worker."""

import hashlib
from collections.abc import Iterator, Sequence

from dask.task_spec import TaskRef

from dxgb.data.block import Block, RowRange
from dxgb.data.graphs import Graph
from dxgb.driver.loading import LoadedData
from dxgb.protocol.attempt import ShardSpec

_DELIVERY_BYTES = 64 * 2**20


def shard_spec(data: LoadedData, ranges: Sequence[RowRange], encoding: str) -> ShardSpec:
    """Describe one rank's rows. `encoding` stands for all else that a cached shard of them depends on."""
    digests = {}
    for rows in ranges:
        extent = data.summary.extents[rows.partition]
        digests[rows] = extent.digests.rows if len(rows) == extent.rows else extent.digests.order
    key = hashlib.sha256(repr((data.summary.digest, encoding, digests)).encode()).hexdigest()
    return ShardSpec(data.id, key, digests)


def deliveries(
    data: LoadedData, ranges: Sequence[RowRange], worker: str, cuts: Graph
) -> Iterator[dict[RowRange, TaskRef]]:
    """The blocks of `ranges`, a few at a time. A task in `cuts` cuts one that only partly has to travel."""
    blocks: dict[RowRange, TaskRef] = {}
    size = 0
    for rows in ranges:
        extent = data.summary.extents[rows.partition]
        if blocks and size + extent.nbytes > _DELIVERY_BYTES:
            yield blocks
            blocks, size = {}, 0
        blocks[rows], size = TaskRef(data.survey.blocks[rows.partition].key), size + extent.nbytes
        if len(rows) < extent.rows and worker not in data.partitions[rows.partition].holders:
            blocks[rows] = cuts.add(Block.cut, blocks[rows], rows.start, rows.stop)
    if blocks:
        yield blocks


def nbytes(data: LoadedData, ranges: Sequence[RowRange], absent_from: str | None = None) -> int:
    """The size of these rows as float32, or of those that a worker does not hold."""
    counted = [rows for rows in ranges if absent_from not in data.partitions[rows.partition].holders]
    extents = data.summary.extents
    return sum(extents[rows.partition].nbytes * len(rows) // extents[rows.partition].rows for rows in counted)
