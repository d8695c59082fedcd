"""Bringing the rows of each query together, for ranking."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from dask.task_spec import List, TaskRef

from dxgb.data.block import Block, join
from dxgb.data.fields import QID
from dxgb.data.graphs import Graph
from dxgb.data.schema import Array, Schema
from dxgb.data.summary import Extent, Summary

_BUCKET_BYTES = 128 * 2**20


def are_whole(extents: Sequence[Extent]) -> bool:
    """Whether each partition has its queries in order and shares none with another."""
    ranges = sorted(extent.query_range for extent in extents if extent.query_range is not None)
    ordered = all(extent.query_cuts is not None for extent in extents if extent.query_range is not None)
    return ordered and all(one[1] < other[0] for one, other in pairwise(ranges))


def regroup(graph: Graph, blocks: Sequence[TaskRef], summary: Summary) -> list[TaskRef]:
    """Add the tasks that shuffle the rows into ranges of query ids, and return the new blocks.

    A partition sends rows only to the ranges that it overlaps.
    """
    bounds = _bounds(summary)
    senders: list[list[TaskRef]] = [[] for _ in range(len(bounds) + 1)]
    for block, extent in zip(blocks, summary.extents, strict=True):
        if extent.query_range is not None:
            first, last = np.searchsorted(bounds, extent.query_range, side="right")
            for bucket in range(first, last + 1):
                senders[bucket].append(graph.add(queries_in, block, bounds, bucket))
    schema, classes = summary.contents.schema, summary.contents.classes
    return [
        graph.add(sorted_queries, List(*parts), number, schema, classes)
        for number, parts in enumerate(filter(None, senders))
    ]


def queries_in(block: Block, bounds: Array, bucket: int) -> Block:
    return block.take(np.searchsorted(bounds, block.fields.read(QID), side="right") == bucket)


def sorted_queries(parts: Sequence[Block], partition: int, schema: Schema, classes: pd.Index | None) -> Block:
    block = join(parts, partition, schema, classes)
    return block.take(np.argsort(block.fields.read(QID), kind="stable"))


def _bounds(summary: Summary) -> Array:
    buckets = 1 + sum(extent.nbytes for extent in summary.extents) // _BUCKET_BYTES
    samples = np.sort(np.concatenate([extent.query_sample for extent in summary.extents if extent.rows]))
    return np.unique(samples[np.arange(1, buckets) * len(samples) // buckets])
