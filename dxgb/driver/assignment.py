"""Choosing an attempt's workers, and which rows each of them gets."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from dxgb.data.matrix import Storage
from dxgb.driver import sizing
from dxgb.driver.loading import RunData
from dxgb.driver.placement import Placement
from dxgb.driver.session import Session
from dxgb.driver.sizing import RankWorkers, Workload
from dxgb.protocol.attempt import ShardId
from dxgb.protocol.plan import TrainingPlan
from dxgb.protocol.workers import WorkerInfo

_REORDERED_ROWS = 50_000  # for each rank; fewer fit the processor's cache in any order
_QUIET_SECONDS = 5


@dataclass(frozen=True)
class Assignment:
    """The ranks of one attempt, in order, and their rows of each data set."""

    plan: TrainingPlan
    work: Workload
    ranks: Sequence[RankWorkers]
    placements: Mapping[ShardId, Placement]

    @property
    def storage(self) -> Storage:
        if self.plan.native:
            return Storage.RAW
        return Storage.BINNED if sizing.fits(self.ranks, self.work) or self.plan.on_gpu else Storage.PAGED

    @property
    def disk_bytes(self) -> int:
        return self.work.matrix_bytes() // len(self.ranks) if self.storage is Storage.PAGED else 0

    @property
    def reorder(self) -> bool:
        is_large = self.work.rows >= _REORDERED_ROWS * len(self.ranks)
        return is_large and self.plan.may_reorder and self.storage is Storage.BINNED

    def with_free_workers(self, workers: Collection[WorkerInfo]) -> tuple[int, float]:
        """How many ranks these workers would give now, and how many times as fast they would boost."""
        ours = {*rank.addresses for rank in self.ranks}
        able = [
            worker
            for worker in workers
            if not (worker.leased or worker.paused or worker.silence > _QUIET_SECONDS)
        ]
        free = [worker for worker in able if worker.address in ours or not worker.busy]
        if len(free) <= len(ours):
            return len(self.ranks), 1.0
        better = _choose(self.plan, self.work, {}, free)
        if self.plan.ranks is not None:  # the user has chosen
            return len(better), len(better) / len(self.ranks)
        return len(better), sizing.speed_up(self.ranks, better, self.work)


async def assign(session: Session, plan: TrainingPlan, data: RunData) -> Assignment:
    """Lease the workers that the cost model picks. One that would get no training rows gets no rank."""
    work = Workload.of(plan, data.train.summary, built_on=frozenset(data.train.cached_on))
    leased = await session.lease(partial(_choose, plan, work, data.train.rows_held()))
    dealt = data.train.place([rank.worker.address for rank in leased])
    train = {address: ranges for address, ranges in dealt.items() if ranges}
    placements = {each.id: train if each is data.train else each.place(list(train)) for each in data.distinct}
    return Assignment(plan, work, [rank for rank in leased if rank.worker.address in train], placements)


def _choose(
    plan: TrainingPlan, work: Workload, held: Mapping[str, int], workers: Sequence[WorkerInfo]
) -> list[RankWorkers]:
    return sizing.choose_workers(workers, held, work, plan.ranks, may_borrow=not plan.on_gpu)
