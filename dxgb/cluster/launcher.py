"""From an agreed job to a running gang: lease, place, broadcast and launch."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dxgb.boosting.agreement import Agreement
from dxgb.boosting.ledger import Ledger
from dxgb.boosting.preparation import Layout, Start
from dxgb.cluster import leasing, sizing
from dxgb.cluster.gang import Gang
from dxgb.cluster.rank import Orders
from dxgb.cluster.recovery import worth_regrouping
from dxgb.cluster.session import Session
from dxgb.cluster.sizing import Seat, WorkerInfo, Workload
from dxgb.cluster.supply import Supply
from dxgb.data.fields import LABEL, QID
from dxgb.data.shard import Storage
from dxgb.errors import ClusterError
from dxgb.events import AttemptStarted, Notice, Phase, RankShare

_REORDERED_ROWS = 50_000  # fewer fit the processor's cache in any order
_ROUNDS_ON_KEPT_DATA = 100  # to plan for, since more calls on a Dataset are likely to follow


class Launcher:
    def __init__(
        self,
        session: Session,
        agreement: Agreement,
        train: Supply,
        validation: Mapping[str, Supply],
        ledger: Ledger,
        n_workers: int | None,
    ) -> None:
        self._session, self._agreement, self._ledger = session, agreement, ledger
        self._train, self._validation = train, validation
        self._supplies = list(dict.fromkeys([train, *validation.values()]))
        self._recipe = agreement.job.recipe
        self._ranks = 1 if self._recipe.one_rank_because else n_workers
        self._work = _workload(agreement, train)
        self._held: Mapping[str, int] = {}
        self._seats: list[Seat] = []
        self._with_model: set[str] = set()
        self._notices: set[str] = set()

    async def attempt(self, number: int) -> bool:
        """Returns whether the boosting has finished, and not just made way for more workers."""
        self._held, *_ = await asyncio.gather(*(supply.locate() for supply in self._supplies))
        self._work = replace(self._work, built_on=self._train.earlier_workers)
        seats = await leasing.lease(self._session, self._choose)
        addresses = self._train.place([seat.worker.address for seat in seats], drop_idle=True)
        self._seats = [seat for seat in seats if seat.worker.address in addresses]
        for supply in self._supplies[1:]:
            supply.place(addresses)
        limits = int(self._recipe.params.get("nthread", 0)), self._agreement.job.config["nthread"]
        most = min((limit for limit in limits if limit > 0), default=0)
        threads = {seat.worker.address: most if most > 0 else seat.threads for seat in self._seats}
        self._ledger.samples = []
        gang = Gang(self._session, number, threads, self._ledger)
        try:
            try:
                await self._session.greet(addresses)
                await self._broadcast(addresses)
                await self._launch(gang, number, threads)
                return await gang.run(self._should_regroup)
            finally:
                await gang.close()
        except Exception as symptom:
            cause = gang.first_cause() or symptom
        raise cause

    def _choose(self, workers: Sequence[WorkerInfo]) -> list[Seat]:
        return sizing.choose_seats(workers, self._held, self._work, self._ranks, not self._recipe.on_gpu)

    async def _broadcast(self, addresses: Sequence[str]) -> None:
        session, model = self._session, self._agreement.old_bytes
        if model is not None and (lacking := set(addresses) - self._with_model):
            session.log.enter(Phase.BROADCAST)
            await session.tell(lacking, "receive_model", session.run, model)
            self._with_model |= lacking

    async def _launch(self, gang: Gang, number: int, threads: Mapping[str, int]) -> None:
        session, layout = self._session, self._layout()
        session.log.enter(Phase.MOVING)
        start = Start(
            None, self._agreement.old_tag, await self._ledger.resume_point(), self._ledger.from_checkpoint
        )
        orders = Orders(session.run, self._agreement.job, start, layout)
        holding = await gang.open(orders, [supply.slot for supply in self._supplies])
        encodings = dict.fromkeys(self._supplies, self._agreement.encoding)
        encodings[self._train] += repr(
            (layout.storage, layout.reorder, self._recipe.max_bin, self._train.survey.points)
        )
        if self._recipe.native:  # XGBoost bins this matrix with its peers, so all must do that anew
            encodings[self._train] += f"{session.run}-{number}"
        ranks = []
        for seat in self._seats:
            address = seat.worker.address
            shares = {supply: supply.share(address, encodings[supply]) for supply in self._supplies}
            needed = [
                supply for supply, share in shares.items() if holding[address].get(share.slot) != share.key
            ]
            gang.launch(
                address, shares[self._train], {n: shares[s] for n, s in self._validation.items()}, needed
            )
            rows = sum(piece.rows for piece in shares[self._train].pieces)
            moved = sum(supply.nbytes(address, moving=True) for supply in needed)
            nbytes, limit = self._train.nbytes(address), seat.worker.memory_limit
            ranks.append(RankShare(address, rows, nbytes, moved, threads[address], limit))
        session.log.emit(AttemptStarted(number, start.first_round, tuple(ranks), len(session.workers)))

    def _layout(self) -> Layout:
        edges = self._agreement.edges
        if self._recipe.one_rank_because and len(self._session.workers) > 1:
            self._notify(f"Training on one worker, because {self._recipe.one_rank_because}.")
        if self._recipe.native:
            return Layout(Storage.RAW, edges)
        if sizing.fits(self._seats, self._work) or self._recipe.on_gpu:
            return Layout(Storage.BINNED, edges, reorder=self._may_reorder())
        need = self._work.memory_bytes(len(self._seats)) / 2**20
        limit = min(seat.worker.memory_limit for seat in self._seats if seat.worker.memory_limit) / 2**20
        if (least := self._work.least_bytes(len(self._seats)) / 2**20) > limit:
            raise ClusterError(
                f"Even with the binned data on disk, a rank needs {least:,.0f} MiB for its process and the "
                f"gradients of {self._work.rows // len(self._seats):,} rows, and a worker's limit is "
                f"{limit:,.0f} MiB. Add workers or memory."
            )
        self._notify(
            "Using XGBoost's external memory on the workers' scratch disks: a rank would "
            f"need {need:,.0f} MiB "
            f"beside its process, and a worker's limit is {limit:,.0f} MiB."
        )
        return Layout(Storage.PAGED, edges, self._work.matrix_bytes() // len(self._seats))

    def _may_reorder(self) -> bool:
        """A custom objective may count on the rows' order, as ranking and Cox regression do."""
        contents = self._train.summary.contents
        plain = contents.widths.get(LABEL) == 1 and QID not in contents.widths and not contents.sparse
        keeps_order = self._agreement.job.has_objective or self._recipe.objective == "survival:cox"
        return plain and not keeps_order and self._work.rows >= _REORDERED_ROWS * len(self._seats)

    def _should_regroup(self, seconds_to_prepare: float) -> bool:
        free = [
            worker
            for worker in self._session.workers.values()
            if not (worker.leased or worker.paused or worker.silence > 5)
        ]
        known = {worker.address for seat in self._seats for worker in (seat.worker, *seat.lenders)}
        idle = [worker for worker in free if worker.address in known or not worker.busy]
        if len(idle) <= len(known):
            return False
        work, now, better = replace(self._work, rounds=10**6), self._seats, self._choose(idle)
        speed_up = sizing.expected_seconds(now, work, {}) / sizing.expected_seconds(better, work, {})
        if self._ranks is not None:  # the user has chosen
            speed_up = len(better) / len(now)
        if not worth_regrouping(self._ledger.seconds_left(), speed_up, seconds_to_prepare):
            return False
        self._notify(f"More workers are free: going on with {len(better)} ranks in place of {len(now)}.")
        return True

    def _notify(self, text: str) -> None:
        if text not in self._notices:
            self._notices.add(text)
            self._session.log.emit(Notice(text))


def _workload(agreement: Agreement, train: Supply) -> Workload:
    job, extents = agreement.job, train.summary.extents
    entries, params = sum(extent.entries for extent in extents), job.recipe.params
    return Workload(
        rows=job.rows,
        entries=entries,
        dense=entries == job.rows * job.schema.width,
        columns=job.schema.width,
        bins=agreement.edges.nnz + sum(map(len, job.schema.categories.values())),
        outputs=int(params.get("num_class", 0)) or train.summary.contents.widths.get(LABEL, 1),
        depth=min(int(params.get("max_depth", 6)) or 8, 16),
        rounds=max(job.rounds, _ROUNDS_ON_KEPT_DATA * job.data_is_kept),
        nbytes=sum(extent.nbytes for extent in extents),
        validation_rows=sum(job.validation_rows.values()),
        sampled=float(params.get("subsample", 1)) < 1,
    )
