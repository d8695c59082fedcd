"""Having a data set's blocks on the workers, and remembering what later attempts and calls can use again."""

import asyncio
import weakref
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from functools import partial

from dask.base import is_dask_collection
from distributed import Client, KilledWorker, wait

from dxgb.data.dataset import Dataset
from dxgb.data.graphs import Graph
from dxgb.data.summary import Summary
from dxgb.data.survey import Survey, references, survey, survey_blocks
from dxgb.driver import placement
from dxgb.driver.placement import Partition, Placement
from dxgb.driver.scheduler_link import forget_later
from dxgb.errors import AttemptError, RecoveryError
from dxgb.protocol.attempt import ShardId


@dataclass(frozen=True, eq=False)
class LoadedData:
    """One data set whose blocks are all on workers, in one role of one run."""

    id: ShardId
    survey: Survey
    partitions: Sequence[Partition]  # where each block is now
    cached_on: Placement  # where an earlier attempt or call has left its shards
    margin_tags: Mapping[str, str]  # by a model's digest, the tag under which those have its margins

    @property
    def summary(self) -> Summary:
        return self.survey.summary

    def rows_held(self) -> Counter[str]:
        """How many of the rows each worker holds. A cached matrix counts for more than raw rows do."""
        held: Counter[str] = Counter()
        for partition in self.partitions:
            held.update(dict.fromkeys(partition.holders, partition.rows))
        held.update(dict.fromkeys(self.cached_on, self.summary.rows))
        return held

    def place(self, workers: Sequence[str]) -> Placement:
        """Deal the rows out. With as many workers as last time, those that remain keep their rows."""
        return placement.carry_over(self.cached_on, workers) or placement.place(self.partitions, workers)


@dataclass(frozen=True)
class RunData:
    """All data sets of a run. A validation set may be the training data itself."""

    train: LoadedData
    validation: Mapping[str, LoadedData]

    @property
    def distinct(self) -> Collection[LoadedData]:
        return dict.fromkeys([self.train, *self.validation.values()])


@dataclass
class _DatasetCache:
    """What the client remembers of an open `Dataset`. Only this module writes it."""

    survey: Survey | None = None
    placements: dict[ShardId, Placement] = field(default_factory=dict)
    margin_tags: Mapping[str, str] = field(default_factory=dict)

    def release_blocks(self) -> None:
        for block in self.survey.blocks if self.survey else ():  # a traceback may still refer to them
            block.release()
        self.survey = None


_caches: dict[str, _DatasetCache] = {}  # by the Dataset's token


def remember_placements(placements: Mapping[ShardId, Placement]) -> None:
    """Note where an attempt's shards will be cached."""
    for (token, role), placed in placements.items():
        if cache := _caches.get(token):
            cache.placements[token, role] = placed


def remember_margins(dataset: Dataset, model_digest: str, tag: str) -> None:
    """Note the tag under which the cached shards have a model's margins."""
    if cache := _caches.get(dataset.token):
        cache.margin_tags = {model_digest: tag}


async def load(client: Client, dataset: Dataset, points: int, *, anew: bool = False) -> LoadedData:
    """Return when every block is on some worker. What is there already is loaded again only if `anew`.

    `points` is the size of each column's sketch, or 0 for data that is not trained on and needs no bins.
    """
    cache = _caches.setdefault(dataset.token, _DatasetCache())
    dataset.on_close(client.id, partial(_forget, weakref.ref(client), dataset.token))
    try:
        if anew:
            cache.release_blocks()
        found = before = cache.survey
        if found is None or not await _is_whole(found, client):
            found = cache.survey = await survey(client, dataset, points)
            if before is None or _layout(before) != _layout(found):  # the ranges would name other rows
                cache.placements = {}
        if points not in (0, found.points):  # bins must not depend on earlier calls
            finer = await survey_blocks(client, Graph(), references(found.blocks), points)
            found = cache.survey = replace(finer, regrouped=found.regrouped)
    except KilledWorker as error:
        address = error.last_worker.address
        raise AttemptError(f"worker {address} and others died while loading the data", [address]) from None
    except CancelledError:
        given = (dataset.data, *dataset.beside.values())  # what dxgb has sent itself, it can send again
        if dataset.block_source is None and all(map(is_dask_collection, given)):
            raise RecoveryError(
                "the data was scattered or cancelled, so Dask cannot compute it again"
            ) from None
        raise AttemptError("a worker was lost with data that it had been sent") from None
    holders = await client.who_has(found.blocks)
    partitions = [
        Partition(extent.rows, holders.get(block.key, ()), extent.query_cuts)
        for block, extent in zip(found.blocks, found.summary.extents, strict=True)
    ]
    id_ = dataset.token, "training" if points else "validation"
    return LoadedData(id_, found, partitions, cache.placements.get(id_, {}), cache.margin_tags)


def _layout(found: Survey) -> list[tuple[int, int]]:
    return [(extent.rows, extent.digests.order) for extent in found.summary.extents]


async def _is_whole(found: Survey, client: Client) -> bool:
    if found.blocks[0].client is not client:
        return False
    if pending := [block for block in found.blocks if not block.done()]:
        await asyncio.gather(wait(pending), return_exceptions=True)
    return all(block.status == "finished" for block in found.blocks)


def _forget(client: weakref.ref[Client], token: str) -> None:
    if cache := _caches.pop(token, None):
        cache.release_blocks()
    if (alive := client()) is not None:
        forget_later(alive, token)
