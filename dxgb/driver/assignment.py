"""Choosing an attempt's workers, and which rows each of them gets."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from dxgb.data.matrix import Storage
from dxgb.driver import sizing
from dxgb.driver.loading import RunData
from dxgb.driver.placement import Placement
from dxgb.driver.session import Session
from dxgb.driver.sizing import RankWorkers, Workload
from dxgb.errors import ClusterError
from dxgb.protocol.attempt import ShardId
from dxgb.protocol.plan import TrainingPlan
from dxgb.protocol.workers import WorkerInfo
from dxgb.report.wording import counted
from dxgb.worker.plugin import DxgbWorkerPlugin

_REORDERED_ROWS = 50_000  # for each rank; fewer fit the processor's cache in any order
_QUIET_SECONDS = 5


@dataclass(frozen=True)
class Assignment:
    """The ranks of one attempt, in order, and their rows of each data set."""

    plan: TrainingPlan
    work: Workload
    ranks: Sequence[RankWorkers]
    placements: Mapping[ShardId, Placement]
    gpus: Mapping[str, str | None]  # of every worker, if the plan is for GPUs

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
        if self.plan.on_gpu:  # a worker that has joined since is likely to have brought its own
            gpus = {worker.address: worker.address for worker in free} | dict(self.gpus)
            better = sizing.choose_gpu_workers(free, {}, gpus, self.plan.ranks)
        else:
            better = sizing.choose_workers(free, {}, self.work, self.plan.ranks)
        if self.plan.on_gpu or self.plan.ranks is not None:  # the cost model has no say
            count = max(len(better), len(self.ranks))
            return count, count / len(self.ranks)
        return len(better), sizing.speed_up(self.ranks, better, self.work)


async def assign(session: Session, plan: TrainingPlan, data: RunData, *, after_loss: bool) -> Assignment:
    """Lease the workers that the cost model picks, or one for each GPU. One without rows gets no rank."""
    work = Workload.of(plan, data.train.summary, built_on=frozenset(data.train.cached_on))
    held = data.train.rows_held()
    gpus = await _find_gpus(session, plan, after_loss) if plan.on_gpu else {}
    if plan.on_gpu:
        leased = await session.lease(
            lambda workers: sizing.choose_gpu_workers(workers, held, gpus, plan.ranks)
        )
    else:
        leased = await session.lease(lambda workers: sizing.choose_workers(workers, held, work, plan.ranks))
    dealt = data.train.place([rank.worker.address for rank in leased])
    train = {address: ranges for address, ranges in dealt.items() if ranges}
    placements = {each.id: train if each is data.train else each.place(list(train)) for each in data.distinct}
    return Assignment(plan, work, [rank for rank in leased if rank.worker.address in train], placements, gpus)


async def _find_gpus(session: Session, plan: TrainingPlan, after_loss: bool) -> dict[str, str | None]:
    """Each worker's GPU, or None if it has none. After a loss, fewer than `n_workers` will do."""
    device = str(plan.params["device"])
    gpus = await session.call_workers(await session.refresh(), DxgbWorkerPlugin.find_gpu, device)
    count = len(set(gpus.values()) - {None})
    if gpus and not count:
        raise ClusterError(
            f'device is "{device}", but XGBoost finds no GPU on any worker. Start one worker for each GPU, '
            'with a CUDA build of XGBoost, or set device to "cpu".'
        )
    if not after_loss and plan.ranks is not None and count < plan.ranks <= len(gpus):
        raise ClusterError(
            f"n_workers is {plan.ranks}, and the workers have {counted(count, 'GPU')} between them. "
            "Ranks cannot share one. Lower n_workers, or give each worker its own with CUDA_VISIBLE_DEVICES."
        )
    return gpus
