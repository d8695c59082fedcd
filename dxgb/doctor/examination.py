"""Asking a cluster how it is. It changes nothing there, and each wait has a deadline."""

import asyncio
import os
import shutil
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import dask
import psutil
from dask.system import CPU_COUNT
from distributed import Client, Worker

from dxgb import config, scratch
from dxgb.doctor.checks import (
    Check,
    Facts,
    Level,
    check_availability,
    check_disk,
    check_memory,
    check_scratch,
    check_speed,
    check_threads,
    check_versions,
    named,
)
from dxgb.doctor.exchange import take_part
from dxgb.driver import connection
from dxgb.driver.session import Session
from dxgb.errors import ClusterError, DxgbError
from dxgb.events import EventLog
from dxgb.protocol.workers import WorkerInfo, required_versions
from dxgb.report import summary

ANSWER_SECONDS = 4
_IMPORT_SECONDS = 90  # for one that has answered: it may have to import XGBoost from a slow disk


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
    here = await asyncio.to_thread(scratch.sweep, scratch.default_places(), dry_run=True, lockless=True)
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
    except TimeoutError, OSError, KeyError:
        remedy = "It is frozen, cut off, or running code that holds the GIL. Look at its log, or restart it."
        return Check(Level.PROBLEM, "", "did not answer", remedy)
    except Exception as error:
        remedy = "Install the client's dxgb and its dependencies there."
        return Check(Level.PROBLEM, "", f"could not run dxgb ({error!r})", remedy)


def _about(names: Sequence[str], subject: str, check: Check) -> Check:
    return Check(check.level, subject, f"{named(names)} {check.text}.", check.remedy)


def _versions() -> dict[str, str]:
    required = required_versions()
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
        stale=await asyncio.to_thread(scratch.sweep, places, dry_run=True, lockless=True),
    )


async def _check_collective(session: Session, workers: Sequence[WorkerInfo]) -> Check:
    """Meet and exchange as a training does, under a lease, so that it disturbs none."""
    addresses = [worker.address for worker in workers if not (worker.leased or worker.paused)]
    if not addresses or await session.try_lease(addresses):
        return Check(
            Level.WARNING, "allreduce", "Not tried: no worker was fit and free.", "Check again later."
        )
    seconds = config.timeout("connect")
    try:
        async with asyncio.timeout(seconds + ANSWER_SECONDS):
            invitations = await session.start_tracker(addresses)
        async with asyncio.timeout(seconds + ANSWER_SECONDS):
            calls = (_runner(session.client, a)(take_part, invitations[a], seconds) for a in addresses)
            timings = await asyncio.gather(*calls)
    except DxgbError as error:
        text, _, remedy = str(error).partition(". ")
        return Check(Level.PROBLEM, "allreduce", f"{text.rstrip('.')}.", remedy or "Check again.")
    except OSError, KeyError:
        return Check(
            Level.PROBLEM, "allreduce", "A worker stopped answering.", "Check again, to learn which."
        )
    outcomes = dict(zip(addresses, timings, strict=True))
    if errors := {
        a: str(error).rstrip(".") for a, error in outcomes.items() if isinstance(error, ClusterError)
    }:
        causes = ". ".join(list(dict.fromkeys(errors.values()))[:3])
        remedy = "Workers must reach each other. Behind a firewall, set dxgb.worker-port to open ports."
        return Check(Level.PROBLEM, "allreduce", f"It failed on {named(list(errors))}. {causes}.", remedy)
    return check_speed(len(addresses), *(max(seconds) for seconds in zip(*timings, strict=True)))
