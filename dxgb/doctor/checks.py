"""Judging what the workers say of themselves. Pure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from dask.utils import format_bytes

from dxgb import scratch
from dxgb.config import memory_fraction
from dxgb.errors import listing
from dxgb.protocol.workers import WorkerInfo, required_versions
from dxgb.report.wording import counted, duration

LARGE_BYTES = 2**22  # of the allreduce that is timed for speed in bulk
_SLOW_SECONDS_A_RANK, _SLOW_BYTES_A_SECOND = 0.002, 50e6
_LITTLE_DISK = 2**30


class Level(StrEnum):
    """How much a finding matters to training."""

    OK = "ok"
    WARNING = "warning"  # training works, but worse than it could
    PROBLEM = "problem"  # training fails or stalls


@dataclass(frozen=True)
class Check:
    """One finding of the doctor, about one subject."""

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


def check_versions(ours: Mapping[str, str], others: Mapping[str, Mapping[str, str]]) -> list[Check]:
    checks = []
    for name, version in ours.items():
        if odd := [place for place, theirs in others.items() if theirs.get(name) != version]:
            level = Level.PROBLEM if name in required_versions() else Level.WARNING
            found = " or ".join(sorted({str(others[place].get(name)) for place in odd}))
            text = f"{name} is {version} here, and {found} on {named(odd)}."
            checks.append(Check(level, "versions", text, f"Install the same {name} everywhere."))
    same = ", ".join(f"{name} {version}" for name, version in ours.items())
    return checks or [Check(Level.OK, "versions", f"The same on all that answered: {same}.")]


def check_availability(workers: Sequence[WorkerInfo]) -> list[Check]:
    checks = []
    if leased := [worker.address for worker in workers if worker.leased]:
        text = f"A training is using {named(leased)}."
        checks.append(Check(Level.WARNING, "workers", text, "Another run will wait for it, or use the rest."))
    if busy := [worker.address for worker in workers if worker.busy and not worker.leased]:
        remedy = "A rank there waits for a free thread. Let those tasks end, or cancel them."
        checks.append(Check(Level.WARNING, "workers", f"Other tasks are running on {named(busy)}.", remedy))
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
        text = f"There are more threads than cores for {named(crowded)}."
        checks.append(Check(Level.WARNING, "threads", text, "Run fewer workers there, or lower --nthreads."))
    if min(threads) < max(threads):
        text = f"Workers have from {min(threads)} to {max(threads)} threads, and the slowest sets the pace."
        checks.append(Check(Level.WARNING, "threads", text, "Give every worker the same --nthreads."))
    return checks or [Check(Level.OK, "threads", f"{threads[0]} on each worker, with a core for each.")]


def check_memory(workers: Sequence[WorkerInfo], facts: Mapping[str, Facts]) -> list[Check]:
    checks, release = [], "Release persisted data, restart the worker, or raise --memory-limit."
    if paused := [worker.address for worker in workers if worker.paused]:
        checks.append(
            Check(Level.PROBLEM, "memory", f"Dask has paused {named(paused)} for lack of it.", release)
        )
    much = memory_fraction("target")
    used = {w.address: facts[w.address].memory_used / w.memory_limit for w in workers if w.memory_limit}
    if full := [address for address, share in used.items() if share > much and address not in paused]:
        text = f"Over {much:.0%} of the limit is already in use on {named(full)}."
        checks.append(Check(Level.WARNING, "memory", text, release))
    promised: dict[str, int] = defaultdict(int)
    for worker in workers:
        promised[worker.host] += worker.memory_limit
    if short := sorted({w.host for w in workers if promised[w.host] > facts[w.address].machine_memory}):
        text = f"The workers' limits add up to more than there is on {named(short)}."
        checks.append(
            Check(Level.WARNING, "memory", text, "Lower --memory-limit, or the kernel may kill them.")
        )
    if unlimited := [worker.address for worker in workers if not worker.memory_limit]:
        remedy = "Set --memory-limit, so that dxgb knows when to move the data to disk."
        checks.append(Check(Level.WARNING, "memory", f"There is no limit on {named(unlimited)}.", remedy))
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
        return Check(Level.WARNING, "disk", f"As little as {least} of scratch space on {named(low)}.", remedy)
    return Check(Level.OK, "disk", f"At least {least} of scratch space is free for each worker.")


def check_scratch(stale: Mapping[str, scratch.Freed]) -> Check:
    if not (places := [place for place, found in stale.items() if found]):
        return Check(Level.OK, "scratch", "No dead worker has left a folder behind.")
    most = max(stale.values(), key=lambda found: (found.nbytes, found.folders))
    text = f"Dead workers have left up to {counted(most.folders, 'folder')} ({format_bytes(most.nbytes)})"
    remedy = (
        "Run `dxgb clean` there. Unless dxgb.clean-up is false, a training removes those with a free lock."
    )
    return Check(Level.WARNING, "scratch", f"{text} on {named(places)}.", remedy)


def check_speed(ranks: int, small_seconds: float, large_seconds: float) -> Check:
    if ranks == 1:
        return Check(Level.OK, "allreduce", "The one worker reached the tracker. It has no peer to time.")
    speed = LARGE_BYTES / large_seconds
    text = (
        f"Works among {ranks} workers: {duration(small_seconds)} for 1 KiB, {speed / 1e6:,.0f} MB/s in bulk."
    )
    if small_seconds > _SLOW_SECONDS_A_RANK * ranks or speed < _SLOW_BYTES_A_SECOND:
        remedy = "That is slow. Use fewer workers with more threads, on idle machines close to each other."
        return Check(Level.WARNING, "allreduce", text, remedy)
    return Check(Level.OK, "allreduce", text)


def named(names: Sequence[str]) -> str:
    return listing(names).replace("'", "")
