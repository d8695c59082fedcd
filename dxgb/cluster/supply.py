"""Keeping a data set's blocks on the workers, and dealing them out to the ranks."""

import asyncio
import hashlib
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial

from dask.base import is_dask_collection
from dask.task_spec import TaskRef
from distributed import Client, KilledWorker, wait

from dxgb.cluster import placement
from dxgb.cluster.placement import Partition, Piece, Placement
from dxgb.cluster.session import forget_later
from dxgb.cluster.station import Share, cut
from dxgb.data.dataset import Dataset
from dxgb.data.graphs import Graph
from dxgb.data.summary import Summary
from dxgb.data.survey import Survey, references, survey, survey_blocks
from dxgb.errors import AttemptError, RecoveryError

_DELIVERY_BYTES = 64 * 2**20


class Supply:
    """One data set in one role of one run."""

    def __init__(self, client: Client, dataset: Dataset, role: str, points: int) -> None:
        self.dataset, self.slot = dataset, (dataset.token, role)
        self._client, self._role, self.points = client, role, points
        self._partitions: list[Partition] = []
        self._placement: Placement = {}
        self._digest: str | None = None

    @property
    def survey(self) -> Survey:
        found: Survey = self.dataset.kept.survey
        return found

    @property
    def summary(self) -> Summary:
        return self.survey.summary

    @property
    def earlier_workers(self) -> frozenset[str]:
        return frozenset(self.dataset.kept.placements.get(self._role, ()))

    async def load(self) -> None:
        """Return when every block is on some worker. What is there already is not loaded again."""
        try:
            if not await self._is_loaded():
                self.dataset.kept.survey = await survey(self._client, self.dataset, self.points)
                self.dataset.on_close(
                    self._client.id, partial(_forget, weakref.ref(self._client), self.dataset.token)
                )
            if self.points not in (0, self.survey.points):  # bins must not depend on earlier calls
                finer = await survey_blocks(
                    self._client, Graph(), references(self.survey.blocks), self.points
                )
                self.dataset.kept.survey = replace(finer, regrouped=self.survey.regrouped)
        except KilledWorker as error:
            address = error.last_worker.address
            raise AttemptError(
                f"worker {address} and others died while loading the data", [address]
            ) from None
        except CancelledError:
            self._check_sources()
            raise AttemptError("a worker was lost with data that it had been sent") from None
        self._digest = self._digest or self.summary.digest
        if self._digest != self.summary.digest:
            raise RecoveryError("the data came out with other rows when it was computed again")

    def unload(self) -> None:
        self.dataset.kept.survey = None

    async def locate(self) -> Mapping[str, int]:
        """How many of the rows each worker holds."""
        holders = await self._client.who_has(self.survey.blocks)
        self._partitions = [
            Partition(extent.rows, holders.get(block.key, ()), extent.query_cuts)
            for block, extent in zip(self.survey.blocks, self.summary.extents, strict=True)
        ]
        held: Counter[str] = Counter()
        for partition in self._partitions:
            held.update(dict.fromkeys(partition.holders, partition.rows))
        # A matrix built earlier counts for more than raw rows do.
        held.update(dict.fromkeys(self.earlier_workers, self.summary.rows))
        return held

    def place(self, workers: Sequence[str], *, drop_idle: bool = False) -> list[str]:
        """Returns the workers that got a share."""
        carried = placement.carry_over(self.dataset.kept.placements.get(self._role, {}), workers)
        placed = carried or placement.place(self._partitions, workers)
        self._placement = {worker: pieces for worker, pieces in placed.items() if pieces or not drop_idle}
        self.dataset.kept.placements[self._role] = self._placement
        return list(self._placement)

    def share(self, worker: str, encoding: str) -> Share:
        pieces, summary = self._placement[worker], self.summary
        extents = [summary.extents[piece.partition] for piece in pieces]
        digests = [
            e.digests.rows if e.rows == p.rows else e.digests.order
            for e, p in zip(extents, pieces, strict=True)
        ]
        key = hashlib.sha256(repr((summary.digest, encoding, pieces, digests)).encode()).hexdigest()
        positions = [summary.positions[piece.partition] + piece.start for piece in pieces]
        return Share(self.slot, key, pieces, positions, digests)

    def deliveries(self, worker: str, cuts: Graph) -> list[dict[Piece, TaskRef]]:
        """The worker's blocks, a few at a time. Of one that lies elsewhere, only its rows travel."""
        loads: list[dict[Piece, TaskRef]] = []
        room = 0
        for piece in self._placement[worker]:
            block, extent = (
                TaskRef(self.survey.blocks[piece.partition].key),
                self.summary.extents[piece.partition],
            )
            if piece.rows < extent.rows and not self._holds(worker, piece):
                block = cuts.add(cut, block, piece.start, piece.stop)
            if (room := room - extent.nbytes) < 0:
                loads.append({})
                room = _DELIVERY_BYTES - extent.nbytes
            loads[-1][piece] = block
        return loads

    def nbytes(self, worker: str, *, moving: bool = False) -> int:
        pieces = [piece for piece in self._placement[worker] if not (moving and self._holds(worker, piece))]
        extents = [self.summary.extents[piece.partition] for piece in pieces]
        return sum(
            extent.nbytes * piece.rows // extent.rows for piece, extent in zip(pieces, extents, strict=True)
        )

    def _holds(self, worker: str, piece: Piece) -> bool:
        return worker in self._partitions[piece.partition].holders

    async def _is_loaded(self) -> bool:
        found = self.dataset.kept.survey
        if found is None or found.blocks[0].client is not self._client:
            return False
        if pending := [block for block in found.blocks if not block.done()]:
            await asyncio.gather(wait(pending), return_exceptions=True)
        return all(block.status == "finished" for block in found.blocks)

    def _check_sources(self) -> None:
        """What dxgb sent itself, it can send again."""
        given = (self.dataset.data, *self.dataset.beside.values())
        if self.dataset.block_source is None and all(map(is_dask_collection, given)):
            raise RecoveryError("the data was scattered or cancelled, so Dask cannot compute it again")


def _forget(client: weakref.ref[Client], token: str) -> None:
    if (alive := client()) is not None:
        forget_later(alive, token)
