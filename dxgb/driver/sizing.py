"""How many ranks, on which workers, with how many threads, and whether their data fits. Pure.

The constants come from benchmarks on one machine; docs/performance.md explains the model.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from dxgb.config import memory_fraction
from dxgb.data.fields import LABEL
from dxgb.data.summary import Summary
from dxgb.errors import ClusterError
from dxgb.protocol.plan import TrainingPlan
from dxgb.protocol.workers import WorkerInfo

_CELL_SECONDS = 3.5e-9  # to add one value to the histograms of one tree
_ROW_SECONDS = 4e-8  # for one row's gradient and its way down one tree
_BIN_SECONDS = 1e-8  # to weigh one bin of one node as a split; every rank does all of these
_BUILD_SECONDS = 1e-7  # to put one value in its bin
_THREAD_YIELD = 0.85  # of a thread beyond the first
_MESSAGE_SECONDS = 1e-4  # for each step of an allreduce
_BYTE_SECONDS = 1.5e-9
_ROUNDS_ON_KEPT_DATA = 100  # to plan for, since more calls on a Dataset are likely to follow
_START_SECONDS = 0.03  # to start a collective
_IDLE_BYTES = 256 * 2**20  # of a worker that has imported XGBoost
_PAGING_BYTES = 224 * 2**20  # of one that reads pages of external memory, before any row
_VALIDATION_MATRIX_BYTES = 128 * 2**20  # at most, of the validation sets that a rank keeps in memory
_PAUSE_MARGIN = 0.05  # of a worker's limit, kept free below the share at which Dask pauses it


@dataclass(frozen=True)
class Workload:
    """The size of a training, as far as its time and memory depend on it."""

    rows: int
    entries: int  # values that are not missing
    dense: bool  # whether no value is missing
    columns: int
    bins: int  # of all columns together
    outputs: int
    depth: int
    rounds: int
    nbytes: int  # as float32
    validation_rows: int = 0  # of all sets
    sampled: bool = False  # each round draws some of the rows
    built_on: frozenset[str] = frozenset()  # the workers whose matrices an earlier attempt or call has left

    @classmethod
    def of(cls, plan: TrainingPlan, train: Summary, built_on: frozenset[str]) -> Self:
        entries = sum(extent.entries for extent in train.extents)
        return cls(
            rows=plan.rows,
            entries=entries,
            dense=entries == plan.rows * plan.schema.width,
            columns=plan.schema.width,
            bins=plan.edges.nnz + sum(map(len, plan.schema.categories.values())),
            outputs=int(plan.params.get("num_class", 0)) or train.contents.widths.get(LABEL, 1),
            depth=min(int(plan.params.get("max_depth", 6)) or 8, 16),
            rounds=max(plan.rounds, _ROUNDS_ON_KEPT_DATA * plan.data_is_kept),
            nbytes=sum(extent.nbytes for extent in train.extents),
            validation_rows=sum(plan.validation_rows.values()),
            sampled=float(plan.params.get("subsample", 1)) < 1,
            built_on=built_on,
        )

    def matrix_bytes(self) -> int:
        """XGBoost keeps the bins by row and by column; if any is missing, those by row take 4 bytes."""
        width = 1 if self.bins <= 256 * self.columns else 2
        by_column = min(self.rows * self.columns * width, self.entries * (8 + width) * 2)
        return self.entries * (width if self.dense else 4) + by_column

    def memory_bytes(self, ranks: int) -> int:
        """For one rank: its matrix, its gradients and margins, and the histograms of a tree."""
        per_row = 40 + 24 * self.outputs
        own = (self.matrix_bytes() + self.rows * per_row) // ranks + 16 * self.bins * self._nodes
        cells = self.validation_rows * self.entries // max(1, self.rows) // ranks
        return own + self._validation_bytes(ranks) + min(8 * cells, _VALIDATION_MATRIX_BYTES)

    def least_bytes(self, ranks: int) -> int:
        """The worker's limit that one rank needs, its process included, with the matrix on disk."""
        peak = self.rows * (36 + 18 * self.outputs + 12 * self.sampled) // ranks + _PAGING_BYTES
        return int((peak + self._validation_bytes(ranks)) / memory_fraction("terminate"))

    def seconds(self, ranks: int, threads: int, built: bool = False) -> float:
        """The expected time to build and boost, with `threads` on each rank."""
        speed = 1 + _THREAD_YIELD * (threads - 1)
        own_rows = (self.entries * _CELL_SECONDS + self.rows * _ROW_SECONDS) / ranks
        tree = (own_rows + self._nodes * self.bins * _BIN_SECONDS) / speed
        if ranks > 1:  # a ring: each level's smaller halves travel round twice
            tree += self.depth * 2 * (ranks - 1) * _MESSAGE_SECONDS
            tree += self._nodes * self.bins * 16 * _BYTE_SECONDS * (ranks - 1) / ranks
        building = 0 if built else self.entries * _BUILD_SECONDS / ranks / speed
        return building + (ranks > 1) * _START_SECONDS + tree * self.outputs * self.rounds

    def _validation_bytes(self, ranks: int) -> int:
        """For one rank: the validation rows' labels, positions and margins."""
        return self.validation_rows * (24 + 12 * self.outputs) // ranks

    @property
    def _nodes(self) -> int:
        return int(min(2**self.depth, self.rows))


@dataclass(frozen=True)
class RankWorkers:
    """A rank's worker, and the idle workers of its host whose threads it uses."""

    worker: WorkerInfo
    lenders: tuple[WorkerInfo, ...] = ()

    @property
    def addresses(self) -> list[str]:
        return [worker.address for worker in (self.worker, *self.lenders)]

    @property
    def threads(self) -> int:
        return self.worker.threads + sum(lender.threads for lender in self.lenders)


def choose_workers(
    workers: Sequence[WorkerInfo],
    held: Mapping[str, int],
    work: Workload,
    count: int | None,
) -> list[RankWorkers]:
    """Pick `count` ranks, or those that the cost model expects to be fastest. `held` counts workers' rows."""
    ordered = _by_preference(workers, held)
    plain = [RankWorkers(worker) for worker in ordered]
    if count is not None:
        return plain[:count]
    options = [ranks[:size] for ranks in (plain, _by_host(ordered)) for size in _counts(len(ranks))]
    fitting = [ranks for ranks in options if fits(ranks, work)] or [plain]
    return min(fitting, key=lambda ranks: expected_seconds(ranks, work, held))


def choose_gpu_workers(
    workers: Sequence[WorkerInfo], held: Mapping[str, int], gpus: Mapping[str, str | None], count: int | None
) -> list[RankWorkers]:
    """One rank for each GPU, or for `count` of them, since NCCL lets no two ranks share one."""
    by_gpu: dict[str | None, WorkerInfo] = {}
    for worker in _by_preference(workers, held):
        by_gpu.setdefault(gpus.get(worker.address), worker)
    return [RankWorkers(worker) for gpu, worker in by_gpu.items() if gpu is not None][:count]


def _by_preference(workers: Sequence[WorkerInfo], held: Mapping[str, int]) -> list[WorkerInfo]:
    return sorted(workers, key=lambda w: (w.leased, w.paused, w.busy, -held.get(w.address, 0), w.address))


def expected_seconds(ranks: Sequence[RankWorkers], work: Workload, held: Mapping[str, int]) -> float:
    in_place = sum(min(held.get(rank.worker.address, 0), work.rows / len(ranks)) for rank in ranks)
    moving = 2 * _BYTE_SECONDS * work.nbytes * (1 - in_place / work.rows) / len(ranks)
    built = {rank.worker.address for rank in ranks} == work.built_on
    return moving * (not built) + work.seconds(len(ranks), min(rank.threads for rank in ranks), built)


def fits(ranks: Sequence[RankWorkers], work: Workload) -> bool:
    limit = min(rank.worker.memory_limit or math.inf for rank in ranks)
    return work.memory_bytes(len(ranks)) <= max(
        (memory_fraction("pause") - _PAUSE_MARGIN) * limit - _IDLE_BYTES, limit / 10
    )


def speed_up(now: Sequence[RankWorkers], other: Sequence[RankWorkers], work: Workload) -> float:
    """How many times as fast the other ranks would boost."""
    endless = replace(work, rounds=10**6)
    return expected_seconds(now, endless, {}) / expected_seconds(other, endless, {})


def why_paged(ranks: Sequence[RankWorkers], work: Workload) -> str:
    """The notice that these ranks use external memory. It raises if even that would not do."""
    need = work.memory_bytes(len(ranks)) / 2**20
    limit = min(rank.worker.memory_limit for rank in ranks if rank.worker.memory_limit) / 2**20
    if (least := work.least_bytes(len(ranks)) / 2**20) > limit:
        raise ClusterError(
            f"Even with the binned data on disk, a rank needs {least:,.0f} MiB for its process and the "
            f"gradients of {work.rows // len(ranks):,} rows, and a worker's limit is {limit:,.0f} MiB. "
            "Add workers or memory."
        )
    return (
        f"Using XGBoost's external memory on the workers' scratch disks: a rank would need {need:,.0f} MiB "
        f"beside its process, and a worker's limit is {limit:,.0f} MiB."
    )


def _by_host(workers: Sequence[WorkerInfo]) -> list[RankWorkers]:
    hosts = defaultdict(list)
    for worker in workers:
        hosts[worker.host, worker.processors or worker.address].append(worker)
    return [
        RankWorkers(first, tuple(w for w in rest if not (w.busy or w.leased)))
        for first, *rest in hosts.values()
    ]


def _counts(most: int) -> list[int]:
    return sorted({most, *(2**power for power in range(most.bit_length()))}, reverse=True)
