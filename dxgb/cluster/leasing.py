"""Waiting for workers, and leasing those that an attempt will use."""

import asyncio
import time
from collections.abc import Callable, Sequence

from dxgb import config
from dxgb.cluster.session import Session
from dxgb.cluster.sizing import Seat, WorkerInfo
from dxgb.errors import AttemptError, ClusterError, listing
from dxgb.events import Phase

_POLL_SECONDS = 0.05
_LATE_SECONDS = 2
_DEMAND = 10  # an adaptive cluster adds a thread for about this many tasks of unknown length


async def await_workers(session: Session, count: int, seconds: float) -> bool:
    """Returns whether `count` workers are there in time."""
    if len(session.workers) >= count:
        return True
    # An adaptive cluster grows, and stays, only for tasks, so show it some that no worker will ever take.
    name = f"dxgb-demand-{session.run}"
    session.demand += session.client.map(int, range(_DEMAND * count), key=name, resources={name: 1})
    began = time.monotonic()
    while len(await session.refresh()) < count and time.monotonic() - began < seconds:
        if time.monotonic() - began > _LATE_SECONDS:
            session.held_up(
                f"Waiting for workers: the run wants {count} and the cluster has {len(session.workers)}."
            )
        await asyncio.sleep(_POLL_SECONDS)
    return len(session.workers) >= count


async def require_workers(session: Session, count: int) -> None:
    if len(session.workers) < count:
        session.log.enter(Phase.WAITING)
    if not await await_workers(session, count, seconds := config.timeout("workers")):
        raise ClusterError(
            f"The run needs {count} workers, and after {seconds:g} s the cluster has {len(session.workers)}. "
            "Add workers, lower n_workers, or raise dxgb.timeouts.workers."
        )


async def lease(session: Session, choose: Callable[[Sequence[WorkerInfo]], list[Seat]]) -> list[Seat]:
    began, waiting = time.monotonic(), False
    while True:
        if not (workers := await session.refresh()):
            raise AttemptError("every worker left the cluster")
        seats = choose(list(workers.values()))
        wanted = [worker.address for seat in seats for worker in (seat.worker, *seat.lenders)]
        if not (taken := await session.ask("lease", session.run, wanted)):
            return seats
        if not waiting:
            waiting = True
            session.log.enter(Phase.WAITING)
        if time.monotonic() - began > _LATE_SECONDS:
            session.held_up(f"Waiting for {listing(taken)}, in use by another training.")
        if time.monotonic() - began > (limit := config.timeout("start")):
            raise ClusterError(
                f"Another training has kept {listing(taken)} for {limit:g} s. Wait for it to end, or raise "
                "dxgb.timeouts.start."
            )
        await asyncio.sleep(_POLL_SECONDS)
