"""How many ranks, on which workers, with how many threads, and whether their data fits. Pure.

The constants come from benchmarks on one machine; docs/performance.md explains the model.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_CELL_SECONDS = 3.5e-9  # to add one value to the histograms of one tree
_ROW_SECONDS = 4e-8  # for one row's gradient and its way down one tree
_BIN_SECONDS = 1e-8  # to weigh one bin of one node as a split; every rank does all of these
_BUILD_SECONDS = 1e-7  # to put one value in its bin
_THREAD_YIELD = 0.85  # of a thread beyond the first
_MESSAGE_SECONDS = 1e-4  # for each step of an allreduce
_BYTE_SECONDS = 1.5e-9
_START_SECONDS = 0.03  # to start a collective
_IDLE_BYTES = 256 * 2**20  # of a worker that has imported XGBoost
_PAGING_BYTES = 224 * 2**20  # of one that reads pages of external memory, before any row
_VALIDATION_MATRIX_BYTES = 128 * 2**20  # at most, of the validation sets that a rank keeps in memory
_USABLE_MEMORY = 0.75  # Dask pauses a worker at 0.8
_SURVIVABLE_MEMORY = 0.95  # where a nanny kills it


@dataclass(frozen=True)
class WorkerInfo:
    address: str
    host: str
    threads: int
    memory_limit: int = 0
    processors: str = ""  # the same for workers that draw on one CPU quota; empty if unknown
    has_nanny: bool = True
    retiring: bool = False
    paused: bool = False
    busy: bool = False  # with tasks that are not dxgb's
    leased: bool = False  # to another run
    silence: float = 0.0


@dataclass(frozen=True)
class Workload:
    rows: int
    entries: int  # values that are not gaps
    dense: bool  # whether there are no gaps
    columns: int
    bins: int  # of all columns together
    outputs: int
    depth: int
    rounds: int
    nbytes: int  # as float32
    validation_rows: int = 0  # of all sets
    sampled: bool = False  # each round draws some of the rows
    built_on: frozenset[str] = frozenset()  # the workers whose matrices an earlier attempt or call has left

    def matrix_bytes(self) -> int:
        """XGBoost keeps the bins by row and by column; with gaps, each by row takes four bytes."""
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
        return int((peak + self._validation_bytes(ranks)) / _SURVIVABLE_MEMORY)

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
class Seat:
    """A rank's worker, and the idle workers of its host whose threads it uses."""

    worker: WorkerInfo
    lenders: tuple[WorkerInfo, ...] = ()

    @property
    def threads(self) -> int:
        return self.worker.threads + sum(lender.threads for lender in self.lenders)


def choose_seats(
    workers: Sequence[WorkerInfo],
    held: Mapping[str, int],
    work: Workload,
    ranks: int | None,
    may_borrow: bool,
) -> list[Seat]:
    """`held` counts the rows that each worker has. With `ranks` None, the cost model picks."""
    ordered = sorted(workers, key=lambda w: (w.leased, w.paused, w.busy, -held.get(w.address, 0), w.address))
    plain = [Seat(worker) for worker in ordered]
    if ranks is not None:
        return plain[:ranks]
    options = [
        seats[:count]
        for seats in (plain, _by_host(ordered) if may_borrow else plain)
        for count in _counts(len(seats))
    ]
    fitting = [seats for seats in options if fits(seats, work)] or [plain]
    return min(fitting, key=lambda seats: expected_seconds(seats, work, held))


def expected_seconds(seats: Sequence[Seat], work: Workload, held: Mapping[str, int]) -> float:
    in_place = sum(min(held.get(seat.worker.address, 0), work.rows / len(seats)) for seat in seats)
    moving = 2 * _BYTE_SECONDS * work.nbytes * (1 - in_place / work.rows) / len(seats)
    built = {seat.worker.address for seat in seats} == work.built_on
    return moving * (not built) + work.seconds(len(seats), min(seat.threads for seat in seats), built)


def fits(seats: Sequence[Seat], work: Workload) -> bool:
    limit = min(seat.worker.memory_limit or math.inf for seat in seats)
    return work.memory_bytes(len(seats)) <= max(_USABLE_MEMORY * limit - _IDLE_BYTES, limit / 10)


def _by_host(workers: Sequence[WorkerInfo]) -> list[Seat]:
    hosts = defaultdict(list)
    for worker in workers:
        hosts[worker.host, worker.processors or worker.address].append(worker)
    return [
        Seat(first, tuple(w for w in rest if not (w.busy or w.leased))) for first, *rest in hosts.values()
    ]


def _counts(most: int) -> list[int]:
    return sorted({most, *(2**power for power in range(most.bit_length()))}, reverse=True)
