"""Loading a data set into blocks on the workers, and learning what they hold."""

import asyncio
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd
from dask.base import is_dask_collection
from dask.task_spec import List, TaskRef
from distributed import Client, Future

from dxgb.data import queries
from dxgb.data.alignment import lined_up
from dxgb.data.dataset import Dataset
from dxgb.data.fields import NOUNS, QID, WEIGHT
from dxgb.data.graphs import Graph, in_step, is_persisted, mapping
from dxgb.data.loading import Reading, attach, load
from dxgb.data.summary import Summary, merge, summarise
from dxgb.errors import AttemptError, InputError

_LOCAL_PARTITION_CELLS = 2**22
_FEATURES = "features"


@dataclass(frozen=True)
class Survey:
    """A data set's blocks on the workers, one for each partition, and what they hold."""

    blocks: Sequence[Future[Any]]
    summary: Summary
    points: int  # in the summary's sketch of each column
    regrouped: bool = False  # the rows are in the order of their queries' ids, and no longer in their own


async def survey(client: Client, dataset: Dataset, points: int) -> Survey:
    """Load a data set into blocks, pair its rows with their fields, and bring each query together."""
    graph = Graph()
    if dataset.block_source is not None:
        return await survey_blocks(client, graph, await dataset.block_source(graph), points)
    features, fields = await asyncio.to_thread(in_step, dataset.data, dataset.beside)
    scattered = await _scatter(client, features, fields, graph.token)
    blocks, beside = await asyncio.to_thread(
        _add_loading, graph, dataset.reading, features, fields, scattered
    )
    # Held in case the fields turn out to be split elsewhere than the features.
    found, parts = await _summarise(client, graph, blocks, points, beside)
    if not all(extent.paired for extent in found.summary.extents):
        found = await _pair(client, dataset, found, parts)
    if dataset.has(QID) and not queries.are_whole(found.summary.extents):
        graph = Graph()
        blocks = queries.regroup(graph, references(found.blocks), found.summary)
        found = replace(await survey_blocks(client, graph, blocks, points), regrouped=True)
    return found


async def survey_blocks(client: Client, graph: Graph, blocks: Sequence[TaskRef], points: int) -> Survey:
    return (await _summarise(client, graph, blocks, points, {}))[0]


def references(futures: Sequence[Future[Any]]) -> list[TaskRef]:
    return [TaskRef(future.key) for future in futures]


async def _summarise(
    client: Client, graph: Graph, blocks: Sequence[TaskRef], points: int, also: Mapping[str, list[TaskRef]]
) -> tuple[Survey, dict[str, list[Future[Any]]]]:
    total = graph.reduce(merge, [graph.add(summarise, block, points) for block in blocks], points)
    futures = graph.submit(client, [total, *blocks, *(part for parts in also.values() for part in parts)])
    try:
        summary = await futures[0]
    except BaseException:
        for future in futures:  # the traceback would keep them, and their data, alive
            future.release()
        raise
    rest = iter(futures[1:])
    found = Survey([next(rest) for _ in blocks], summary, points)
    return found, {name: [next(rest) for _ in parts] for name, parts in also.items()}


async def _scatter(
    client: Client, data: Any, fields: Mapping[str, Any], token: str
) -> dict[str, list[Future[Any]]]:
    """Send local data out in partitions whose bounds depend on the data alone."""
    local = {name: column for name, column in fields.items() if not is_dask_collection(column)}
    if is_dask_collection(data):
        bounds = _known_bounds(data) or [0, max(map(len, local.values()), default=0)]
        local = {name: _checked_length(name, column, bounds[-1]) for name, column in local.items()}
    else:
        local = {name: _by_row(name, column, data, fields.get(QID)) for name, column in local.items()}
        local[_FEATURES] = data
        rows, cells = data.shape[0], data.nnz if hasattr(data, "nnz") else data.size
        bounds = np.linspace(0, rows, 2 + cells // _LOCAL_PARTITION_CELLS).astype(int).tolist()
    if not local:
        return {}
    scattered = {}
    for name, table in local.items():
        parts = [getattr(table, "iloc", table)[start:stop] for start, stop in pairwise(bounds)]
        named = {f"dxgb-{name}-{token}-{number}": part for number, part in enumerate(parts)}
        try:
            futures = await client.scatter(named)
        except OSError as error:
            raise AttemptError(f"a worker was lost while the data was sent out ({error})") from None
        scattered[name] = [futures[key] for key in named]
    return scattered


def _known_bounds(data: Any) -> list[int] | None:
    chunks = getattr(type(data), "chunks", None) and data.chunks[0]
    return list(accumulate(chunks, initial=0)) if chunks and not np.isnan(chunks).any() else None


def _by_row(name: str, column: Any, data: Any, queries: Any) -> Any:
    if name == WEIGHT and len(column) != data.shape[0] and isinstance(queries, np.ndarray | pd.Series):
        numbers, names = pd.factorize(queries)
        if len(column) == len(names):  # XGBoost's form: one weight for each query
            return np.asarray(column)[numbers]
    return lined_up(name, _checked_length(name, column, data.shape[0]), data)


def _checked_length(name: str, column: Any, rows: int) -> Any:
    _check_counts(name, len(column), rows)
    return column


def _check_counts(name: str, count: int, rows: int) -> None:
    if count != rows:
        raise InputError(f"There are {rows:,} rows of features but {count:,} {NOUNS[name]}. Give one a row.")


def _add_loading(
    graph: Graph,
    reading: Reading,
    data: Any,
    fields: Mapping[str, Any],
    scattered: Mapping[str, Sequence[Future[Any]]],
) -> tuple[list[TaskRef], dict[str, list[TaskRef]]]:
    tiles = graph.add_collections({_FEATURES: data, **fields})
    tiles |= {name: [[part] for part in references(parts)] for name, parts in scattered.items()}
    features = tiles.pop(_FEATURES)
    beside = {name: [graph.whole(part) for part in parts] for name, parts in tiles.items()}
    reading = replace(reading, held=is_persisted(data), beside=tuple(beside))
    blocks = []
    for number, partition in enumerate(features):
        own = [parts[number] if len(parts) == len(features) else None for parts in beside.values()]
        blocks.append(graph.add(load, number, reading, graph.whole(partition), *own))
    return blocks, beside


async def _pair(
    client: Client, dataset: Dataset, found: Survey, parts: Mapping[str, Sequence[Future[Any]]]
) -> Survey:
    """Cut each field where the features are cut."""
    starts = {}
    for name, futures in parts.items():
        lengths = await client.gather(client.map(len, futures, key=f"dxgb-length-{dataset.token}"))
        starts[name] = list(accumulate(lengths, initial=0))
        _check_counts(name, starts[name][-1], found.summary.rows)
    graph, blocks = Graph(), []
    for block, (start, stop) in zip(references(found.blocks), pairwise(found.summary.positions), strict=True):
        spans = {name: _spans(parts[name], starts[name], start, stop) for name in parts}
        blocks.append(graph.add(attach, block, dataset.reading, mapping(spans)))
    return await survey_blocks(client, graph, blocks, found.points)


def _spans(parts: Sequence[Future[Any]], starts: Sequence[int], start: int, stop: int) -> Any:
    spans = []
    number = bisect_right(starts, start) - 1
    while number < len(parts) and starts[number] < stop:
        offset = starts[number]
        if starts[number + 1] > offset:
            spans.append(List(TaskRef(parts[number].key), max(0, start - offset), stop - offset))
        number += 1
    return List(*spans)
