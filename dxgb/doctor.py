"""`dxgb doctor`: whether a cluster can train. It changes nothing there, and each wait has a deadline."""

import asyncio
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import median
from typing import Any

import dask
import numpy as np
import psutil
from dask.system import CPU_COUNT
from dask.utils import format_bytes
from distributed import Client, Worker
from xgboost import collective

from dxgb import config
from dxgb.boosting import compat
from dxgb.cluster import connection, meeting, scratch, station
from dxgb.cluster.collective import Invitation, Membership
from dxgb.cluster.session import Session
from dxgb.cluster.sizing import WorkerInfo
from dxgb.errors import ClusterError, DxgbError, listing
from dxgb.events import EventLog
from dxgb.report import summary
from dxgb.report.wording import counted, duration

ANSWER_SECONDS = 4
_IMPORT_SECONDS = 90  # for one that has answered: it may have to import XGBoost from a slow disk
_SMALL_BYTES, _LARGE_BYTES = 2**10, 2**22
_SLOW_SECONDS_A_RANK, _SLOW_BYTES_A_SECOND = 0.002, 50e6
_LITTLE_DISK = 2**30
_MUCH_MEMORY = 0.6  # of a worker's limit, where Dask starts to spill by default


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"  # training works, but worse than it could
    PROBLEM = "problem"  # training fails or stalls


@dataclass(frozen=True)
class Check:
    level: Level
    subject: str
    text: str
    remedy: str = ""


@dataclass(frozen=True)
class Facts:
    """What a worker says of itself and its machine."""

    versions: dict[str, str]
    usable_cores: int  # under its affinity and quota
    machine_cores: int
    memory_used: int
    machine_memory: int
    free_disk: int
    stale: scratch.Freed


def examine(client: Client | None = None) -> list[Check]:
    """Check a cluster. With an asynchronous client, await the result."""
    checks: list[Check] = connection.run(client, _examine)
    return checks


async def _examine(client: Client) -> list[Check]:
    ours = _versions()
    theirs = await _ask(client.run_on_scheduler, _versions)
    if isinstance(theirs, Check):
        return [_about(["The scheduler"], "scheduler", theirs)]
    # A run would remove silent workers from the cluster.
    with dask.config.set({"dxgb.timeouts.silence": "1 week"}):
        session = Session(client, EventLog())
    try:
        async with asyncio.timeout(2 * (_IMPORT_SECONDS + config.timeout("connect"))):
            return await session.supervise(_examine_workers(session, ours, theirs))
    except TimeoutError:
        raise ClusterError("The scheduler stopped answering. Look at its log, or start it again.") from None


async def _examine_workers(session: Session, ours: dict[str, str], scheduler: dict[str, str]) -> list[Check]:
    workers = dict(sorted(session.workers.items()))
    if not workers:
        remedy = "Start some with `dask worker`, or scale the cluster up."
        return [Check(Level.PROBLEM, "workers", "The cluster has no workers.", remedy)]
    replies = await asyncio.gather(*(_ask(_runner(session.client, address), _facts) for address in workers))
    facts, silent = {}, defaultdict(list)
    for address, reply in zip(workers, replies, strict=True):
        if isinstance(reply, Check):
            silent[reply].append(address)
        else:
            facts[address] = reply
    answering = [workers[address] for address in facts]
    versions = {"the scheduler": scheduler} | {address: each.versions for address, each in facts.items()}
    checks = [_about(addresses, "workers", check) for check, addresses in silent.items()]
    checks += check_versions(ours, versions)
    if answering:
        # A rank of another version may crash its worker, and a paused one has no memory to spare.
        alike = [w for w in answering if facts[w.address].versions["XGBoost"] == scheduler["XGBoost"]]
        checks += [*check_availability(answering), await _check_collective(session, alike)]
        checks += [*check_threads(answering, facts), *check_memory(answering, facts), check_disk(facts)]
    here = await asyncio.to_thread(scratch.sweep, scratch.default_places(), dry_run=True)
    return [*checks, check_scratch({"this machine": here} | {workers[a].host: facts[a].stale for a in facts})]


def _runner(client: Client, address: str) -> Callable[..., Awaitable[Any]]:
    """`Client.run` on one worker. It needs no free thread there."""

    async def run(function: Callable[..., Any], *arguments: Any) -> Any:
        return (await client.run(function, *arguments, workers=[address]))[address]

    return run


async def _ask(run: Callable[..., Awaitable[Any]], question: Callable[..., Any]) -> Any:
    """The answer, or a problem that `_about` completes."""
    try:
        await asyncio.wait_for(run(os.getpid), ANSWER_SECONDS)
        return await asyncio.wait_for(run(question), _IMPORT_SECONDS)
    except (TimeoutError, OSError, KeyError):
        remedy = "It is frozen, cut off, or running code that holds the GIL. Look at its log, or restart it."
        return Check(Level.PROBLEM, "", "did not answer", remedy)
    except Exception as error:
        remedy = "Install the client's dxgb and its dependencies there."
        return Check(Level.PROBLEM, "", f"could not run dxgb ({error!r})", remedy)


def _about(names: Sequence[str], subject: str, check: Check) -> Check:
    return Check(check.level, subject, f"{_named(names)} {check.text}.", check.remedy)


def _named(names: Sequence[str]) -> str:
    return listing(names).replace("'", "")


def _versions() -> dict[str, str]:
    required = station.versions()
    rest = summary.versions().items()
    return required | {name: version for name, version in rest if name not in map(str.lower, required)}


async def _facts(dask_worker: Worker) -> Facts:
    places = scratch.default_places(dask_worker.local_directory)
    return Facts(
        versions=_versions(),
        usable_cores=CPU_COUNT,
        machine_cores=os.cpu_count() or CPU_COUNT,
        memory_used=psutil.Process().memory_info().rss,
        machine_memory=psutil.virtual_memory().total,
        free_disk=shutil.disk_usage(dask_worker.local_directory).free,
        stale=await asyncio.to_thread(scratch.sweep, places, dry_run=True),
    )


def check_versions(ours: Mapping[str, str], others: Mapping[str, Mapping[str, str]]) -> list[Check]:
    checks = []
    for name, version in ours.items():
        if odd := [place for place, theirs in others.items() if theirs.get(name) != version]:
            level = Level.PROBLEM if name in station.versions() else Level.WARNING
            found = " or ".join(sorted({str(others[place].get(name)) for place in odd}))
            text = f"{name} is {version} here, and {found} on {_named(odd)}."
            checks.append(Check(level, "versions", text, f"Install the same {name} everywhere."))
    same = ", ".join(f"{name} {version}" for name, version in ours.items())
    return checks or [Check(Level.OK, "versions", f"The same on all that answered: {same}.")]


def check_availability(workers: Sequence[WorkerInfo]) -> list[Check]:
    checks = []
    if leased := [worker.address for worker in workers if worker.leased]:
        text = f"A training is using {_named(leased)}."
        checks.append(Check(Level.WARNING, "workers", text, "Another run will wait for it, or use the rest."))
    if busy := [worker.address for worker in workers if worker.busy and not worker.leased]:
        remedy = "A rank there waits for a free thread. Let those tasks end, or cancel them."
        checks.append(Check(Level.WARNING, "workers", f"Other tasks are running on {_named(busy)}.", remedy))
    hosts = counted(len({worker.host for worker in workers}), "host")
    return checks or [Check(Level.OK, "workers", f"{counted(len(workers), 'idle worker')} on {hosts}.")]


def check_threads(workers: Sequence[WorkerInfo], facts: Mapping[str, Facts]) -> list[Check]:
    checks, threads = [], [worker.threads for worker in workers]
    crowded = [
        worker.address
        for worker in workers
        if worker.threads > facts[worker.address].usable_cores
        or sum(other.threads for other in workers if other.host == worker.host)
        > facts[worker.address].machine_cores
    ]
    if crowded:
        text = f"There are more threads than cores for {_named(crowded)}."
        checks.append(Check(Level.WARNING, "threads", text, "Run fewer workers there, or lower --nthreads."))
    if min(threads) < max(threads):
        text = f"Workers have from {min(threads)} to {max(threads)} threads, and the slowest sets the pace."
        checks.append(Check(Level.WARNING, "threads", text, "Give every worker the same --nthreads."))
    return checks or [Check(Level.OK, "threads", f"{threads[0]} on each worker, with a core for each.")]


def check_memory(workers: Sequence[WorkerInfo], facts: Mapping[str, Facts]) -> list[Check]:
    checks, release = [], "Release persisted data, restart the worker, or raise --memory-limit."
    if paused := [worker.address for worker in workers if worker.paused]:
        checks.append(
            Check(Level.PROBLEM, "memory", f"Dask has paused {_named(paused)} for lack of it.", release)
        )
    used = {w.address: facts[w.address].memory_used / w.memory_limit for w in workers if w.memory_limit}
    if full := [address for address, share in used.items() if share > _MUCH_MEMORY and address not in paused]:
        text = f"Over {_MUCH_MEMORY:.0%} of the limit is already in use on {_named(full)}."
        checks.append(Check(Level.WARNING, "memory", text, release))
    promised: dict[str, int] = defaultdict(int)
    for worker in workers:
        promised[worker.host] += worker.memory_limit
    if short := sorted({w.host for w in workers if promised[w.host] > facts[w.address].machine_memory}):
        text = f"The workers' limits add up to more than there is on {_named(short)}."
        checks.append(
            Check(Level.WARNING, "memory", text, "Lower --memory-limit, or the kernel may kill them.")
        )
    if unlimited := [worker.address for worker in workers if not worker.memory_limit]:
        remedy = "Set --memory-limit, so that dxgb knows when to move the data to disk."
        checks.append(Check(Level.WARNING, "memory", f"There is no limit on {_named(unlimited)}.", remedy))
    if checks:
        return checks
    least = format_bytes(min(worker.memory_limit for worker in workers))
    return [
        Check(
            Level.OK, "memory", f"At least {least} on each worker, at most {max(used.values()):.0%} in use."
        )
    ]


def check_disk(facts: Mapping[str, Facts]) -> Check:
    least = format_bytes(min(each.free_disk for each in facts.values()))
    if low := [address for address, each in facts.items() if each.free_disk < _LITTLE_DISK]:
        remedy = "Large partitions and external memory go there. Free space, or change --local-directory."
        return Check(
            Level.WARNING, "disk", f"As little as {least} of scratch space on {_named(low)}.", remedy
        )
    return Check(Level.OK, "disk", f"At least {least} of scratch space is free for each worker.")


def check_scratch(stale: Mapping[str, scratch.Freed]) -> Check:
    if not (places := [place for place, found in stale.items() if found]):
        return Check(Level.OK, "scratch", "No dead worker has left a folder behind.")
    most = max(stale.values(), key=lambda found: (found.nbytes, found.folders))
    text = f"Dead workers have left up to {counted(most.folders, 'folder')} ({format_bytes(most.nbytes)})"
    remedy = "Run `dxgb clean` there. Each training removes them too, unless dxgb.clean-up is false."
    return Check(Level.WARNING, "scratch", f"{text} on {_named(places)}.", remedy)


async def _check_collective(session: Session, workers: Sequence[WorkerInfo]) -> Check:
    """Meet and exchange as a training does, under a lease, so that it disturbs none."""
    addresses = [worker.address for worker in workers if not (worker.leased or worker.paused)]
    if not addresses or await session.ask("lease", session.run, addresses):
        return Check(
            Level.WARNING, "allreduce", "Not tried: no worker was fit and free.", "Check again later."
        )
    seconds = config.timeout("connect")
    try:
        async with asyncio.timeout(seconds + ANSWER_SECONDS):
            invitations = await meeting.invite(session, addresses)
        async with asyncio.timeout(seconds + ANSWER_SECONDS):
            calls = (_runner(session.client, a)(_take_part, invitations[a], seconds) for a in addresses)
            timings = await asyncio.gather(*calls)
    except DxgbError as error:
        text, _, remedy = str(error).partition(". ")
        return Check(Level.PROBLEM, "allreduce", f"{text.rstrip('.')}.", remedy or "Check again.")
    except (OSError, KeyError):
        return Check(
            Level.PROBLEM, "allreduce", "A worker stopped answering.", "Check again, to learn which."
        )
    outcomes = dict(zip(addresses, timings, strict=True))
    if errors := {
        a: str(error).rstrip(".") for a, error in outcomes.items() if isinstance(error, ClusterError)
    }:
        causes = ". ".join(list(dict.fromkeys(errors.values()))[:3])
        remedy = "Workers must reach each other. Behind a firewall, set dxgb.worker-port to open ports."
        return Check(Level.PROBLEM, "allreduce", f"It failed on {_named(list(errors))}. {causes}.", remedy)
    return check_speed(len(addresses), *(max(seconds) for seconds in zip(*timings, strict=True)))


def check_speed(ranks: int, small_seconds: float, large_seconds: float) -> Check:
    if ranks == 1:
        return Check(Level.OK, "allreduce", "The one worker reached the tracker. It has no peer to time.")
    speed = _LARGE_BYTES / large_seconds
    text = (
        f"Works among {ranks} workers: {duration(small_seconds)} for 1 KiB, {speed / 1e6:,.0f} MB/s in bulk."
    )
    if small_seconds > _SLOW_SECONDS_A_RANK * ranks or speed < _SLOW_BYTES_A_SECOND:
        remedy = "That is slow. Use fewer workers with more threads, on idle machines close to each other."
        return Check(Level.WARNING, "allreduce", text, remedy)
    return Check(Level.OK, "allreduce", text)


async def _take_part(invitation: Invitation, seconds: float) -> tuple[float, float] | ClusterError:
    """On a worker. It ends by itself, so a doctor that is interrupted leaves nothing waiting."""
    membership = Membership()

    def exchange() -> tuple[float, float] | ClusterError:
        try:
            with compat.messages_to(lambda _: None), membership.joined(invitation):
                return _time_allreduce(_SMALL_BYTES, repeats=21), _time_allreduce(_LARGE_BYTES, repeats=3)
        except Exception as error:
            return ClusterError(compat.plain_message(error)[:300])

    exchanging = asyncio.ensure_future(asyncio.to_thread(exchange))
    await asyncio.wait([exchanging], timeout=seconds)
    if exchanging.done():
        return exchanging.result()
    while not exchanging.done():
        membership.sever()
        await asyncio.sleep(0.02)
    return ClusterError(f"It did not finish within {seconds:g} s")


def _time_allreduce(nbytes: int, repeats: int) -> float:
    ranks, seconds = collective.get_world_size(), []
    for _ in range(repeats):
        mine = np.full(nbytes // 8, collective.get_rank() + 1.0)
        start = time.perf_counter()
        total = collective.allreduce(mine, collective.Op.SUM)
        seconds.append(time.perf_counter() - start)
        if (total != ranks * (ranks + 1) / 2).any():
            raise ClusterError("The sum was wrong")
    return median(seconds)
