"""What limited a run, in plain words, and what to do about it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import fmean, median_low

from dask.utils import format_bytes

from dxgb.config import memory_fraction
from dxgb.errors import listing
from dxgb.events import Phase
from dxgb.report.record import RankRecord, RunRecord
from dxgb.report.wording import counted, duration

_LEAST_SECONDS = 0.5  # nobody minds less
_LEAST_SHARE = 0.1  # of the wall time, for what the ranks lose to each other
_WIND_DOWN_SECONDS = 5
_SLOWER = 1.5
_MORE_DATA = 1.2
_COMMUNICATING_SHARE = 1 / 3


@dataclass(frozen=True)
class Finding:
    """One thing that limited or ended a run, with its remedy."""

    kind: str
    text: str
    remedy: str
    seconds: float = 0.0  # about what it cost
    workers: tuple[str, ...] = ()


@dataclass(frozen=True)
class _CostlyPhase:
    """A rule that makes a finding when some phases take too large a share of the run."""

    kind: str
    phases: tuple[Phase, ...]
    share: float  # of the wall time, from which it is worth a finding
    subject: str
    remedy: str


_COSTLY_PHASES = (
    _CostlyPhase(
        "slow loading",
        (Phase.LOADING,),
        0.35,
        "Computing and reading the input",
        "Read only the columns you need, convert any CSV to Parquet, and prepare the data once with "
        "dxgb.Dataset if you train on it again.",
    ),
    _CostlyPhase(
        "costly preparation",
        (Phase.MOVING, Phase.BINNING),
        0.5,
        "Moving and binning the data",
        "If you train on this data again, keep it on the workers with dxgb.Dataset.",
    ),
    _CostlyPhase(
        "costly warm start",
        (Phase.BROADCAST, Phase.MARGINS),
        0.35,
        "Sending the old model and predicting with it",
        "Add more rounds in each call, or keep the data on the workers with dxgb.Dataset.",
    ),
    _CostlyPhase(
        "costly validation",
        (Phase.VALIDATION,),
        0.3,
        "Validation",
        "Validate on fewer rows or sets, or with a cheaper metric: AUC and ranking metrics sort every round.",
    ),
    _CostlyPhase(
        "costly checkpoints",
        (Phase.CHECKPOINTS,),
        0.2,
        "Taking checkpoints",
        "Put the checkpoint on faster storage, or grow fewer or smaller trees.",
    ),
    _CostlyPhase(
        "slow start",
        (Phase.CLEAN_UP,),
        0.35,
        "Loading XGBoost on new workers and removing dead workers' scratch folders",
        "A worker loads XGBoost once, so keep the cluster between runs. If each run removes folders, "
        "find out why workers die.",
    ),
)


def diagnose(record: RunRecord, now: float) -> list[Finding]:
    """Return a run's findings, the costliest first. If it did not finish, how it ended comes before them."""
    phases = record.phase_seconds(now)
    limits = [
        *_restarts(record, now),
        *_memory_pressure(record),
        *_held_up(record, phases, now),
        *_costly_phases(phases, now),
        *_between_ranks(record, now),
    ]
    limits.sort(key=lambda finding: -finding.seconds)
    if record.status != "finished":
        return [_unfinished(record, now), *limits]
    return limits or [_healthy(record, phases, now)]


def _cost(seconds: float, wall: float) -> str:
    return f"{duration(seconds)}, {min(1, seconds / wall):.0%} of the run"


def _matters(seconds: float, wall: float, share: float) -> bool:
    return seconds >= max(_LEAST_SECONDS, share * wall)


def _healthy(record: RunRecord, phases: dict[Phase, float], wall: float) -> Finding:
    text = f"Nothing held this run back. Boosting took {duration(phases[Phase.BOOSTING])} of {duration(wall)}"
    ranks = [rank for attempt in record.attempts if len(attempt.ranks) > 1 for rank in attempt.ranks.values()]
    computing, waiting = sum(rank.computing for rank in ranks), sum(rank.waiting for rank in ranks)
    if computing:
        text += f", and the workers computed for {computing / (computing + waiting):.0%} of their time in it"
    return Finding("healthy", f"{text}.", "")


def _unfinished(record: RunRecord, now: float) -> Finding:
    verb = {"failed": "failed", "interrupted": "was interrupted", "running": "was still going"}[record.status]
    phase = f" ({record.phases[-1].label})" if record.phases else ""
    sentences = [f"The run {verb} after {duration(now)} and {counted(len(record.rounds), 'round')}{phase}."]
    if now - record.last_progress >= 5:
        sentences.append(f"Its last phase or round began {duration(now - record.last_progress)} before.")
    # Ranks hand in their last rounds as they are stopped, which ends a wait.
    if record.waits and now - (record.waits[-1].end or now) < _WIND_DOWN_SECONDS:
        sentences.append(record.waits[-1].label)
    ranks = record.attempts[-1].ranks if record.attempts else {}
    in_user_code = tuple(name for name, rank in ranks.items() if rank.status and rank.status.in_user_code)
    if in_user_code:
        sentences.append(f"Last seen inside your callback, objective or metric: {listing(in_user_code)}.")
    remedy = "The table of workers shows where each rank stood. " if ranks else ""
    if record.checkpoint and record.rounds:
        remedy += "The same call with the same checkpoint goes on from the last round saved."
    return Finding(record.status, " ".join(sentences), remedy.strip(), workers=in_user_code)


def _restarts(record: RunRecord, now: float) -> Iterator[Finding]:
    if not record.failures:
        return
    lost = tuple(dict.fromkeys(worker for failure in record.failures for worker in failure.workers))
    seconds = sum(setback.seconds(now) for setback in record.setbacks)
    yield Finding(
        "restarts",
        f"Training was cut short {'once' if len(record.failures) == 1 else f'{len(record.failures)} times'}"
        + (f" and lost {listing(lost)}" if lost else "")
        + f". That cost {_cost(seconds, now)}. The last cause: {record.failures[-1].cause.rstrip('.')}.",
        "Look in the lost workers' logs. Most workers die for lack of memory or are taken back by the "
        "cluster's manager.",
        seconds,
        lost,
    )


def _memory_pressure(record: RunRecord) -> Iterator[Finding]:
    ranks = [rank for attempt in record.attempts for rank in attempt.ranks.values()]
    tight = [
        rank for rank in ranks if 0 < memory_fraction("pause") * rank.share.memory_limit <= rank.peak_memory
    ]
    if tight:
        worst = max(tight, key=lambda rank: rank.peak_memory / rank.share.memory_limit)
        workers = tuple(dict.fromkeys(rank.share.address for rank in tight))
        yield Finding(
            "memory pressure",
            f"{counted(len(workers), 'worker')} came close to the memory limit, where Dask pauses a worker "
            f"and then kills it. {worst.share.address} reached {format_bytes(worst.peak_memory)} of "
            f"{format_bytes(worst.share.memory_limit)}.",
            "Add workers or memory, or release data that you have persisted and no longer need.",
            workers=workers,
        )


def _held_up(record: RunRecord, phases: dict[Phase, float], wall: float) -> Iterator[Finding]:
    seconds = max(phases[Phase.WAITING], sum(wait.seconds(wall) for wait in record.waits))
    if _matters(seconds, wall, 0.2):
        longest = max(record.waits, key=lambda wait: wait.seconds(wall), default=None)
        yield Finding(
            "held up",
            f"Waiting for workers took {_cost(seconds, wall)}. {longest.label if longest else ''}".strip(),
            "Start the workers sooner, keep other work off them, or ask for fewer with n_workers. "
            "`dxgb doctor` names those that are busy or do not answer.",
            seconds,
        )


def _costly_phases(phases: dict[Phase, float], wall: float) -> Iterator[Finding]:
    for rule in _COSTLY_PHASES:
        seconds = sum(phases[phase] for phase in rule.phases)
        if _matters(seconds, wall, rule.share):
            yield Finding(rule.kind, f"{rule.subject} took {_cost(seconds, wall)}.", rule.remedy, seconds)


def _between_ranks(record: RunRecord, wall: float) -> Iterator[Finding]:
    """Yield the findings about time that the ranks lost to each other.

    What holds in several attempts is one finding, with the sum of their costs.
    """
    alike: dict[tuple[str, tuple[str, ...]], list[Finding]] = defaultdict(list)
    for attempt in record.attempts:
        for finding in filter(None, _in_attempt(attempt.reporting_ranks)):
            alike[finding.kind, finding.workers].append(finding)
    for findings in alike.values():
        seconds = sum(finding.seconds for finding in findings)
        if _matters(seconds, wall, _LEAST_SHARE):
            worst = max(findings, key=lambda finding: finding.seconds)
            yield replace(worst, text=f"{worst.text} That cost {_cost(seconds, wall)}.", seconds=seconds)


def _in_attempt(ranks: list[RankRecord]) -> list[Finding | None]:
    """Return one attempt's findings of a straggler, imbalance and too many workers, each or None.

    Each round goes at the pace of its slowest rank.
    """
    if len(ranks) < 2:
        return []
    # Checkpoints and some metrics fall to the first rank alone, so count only what it surely spent on trees.
    work = [ranks[0].seconds(Phase.BOOSTING) - ranks[0].waiting, *(rank.computing for rank in ranks[1:])]
    longest = max(work)
    slowest = ranks[work.index(longest)]
    others = [rank for rank in ranks if rank is not slowest]
    expected = median_low(rank.computing for rank in others) * max(1, _load(slowest, others, median_low))
    return [
        _straggler(slowest, others, longest, expected),
        _imbalance(slowest, ranks, min(longest, expected)),
        _too_many_workers(ranks),
    ]


def _load(rank: RankRecord, others: list[RankRecord], typical: Callable[[list[int]], float]) -> float:
    """A rank's data as a multiple of the others', by rows or by bytes, whichever is larger.

    Sparse shares with equal numbers of rows can differ in bytes.
    """
    return max(
        rank.share.rows / max(1, typical([other.share.rows for other in others])),
        rank.share.nbytes / max(1, typical([other.share.nbytes for other in others])),
    )


def _straggler(slowest: RankRecord, others: list[RankRecord], work: float, expected: float) -> Finding | None:
    if not 0 < _SLOWER * expected < work:
        return None
    seconds, threads = work - expected, median_low(rank.share.threads for rank in others)
    return Finding(
        "straggler",
        f"The others waited for {slowest.share.address}, which took {work / expected:.1f} times as "
        "long as they would for the same data.",
        f"It ran {counted(slowest.share.threads, 'thread')} and the others {threads}: give all the same."
        if slowest.share.threads < threads
        else "Look for other work or a CPU quota on its machine, and for a callback, objective or metric "
        "that is slow only there. Otherwise retire that worker.",
        seconds,
        (slowest.share.address,),
    )


def _imbalance(slowest: RankRecord, ranks: list[RankRecord], work: float) -> Finding | None:
    load, share = _load(slowest, ranks, fmean), slowest.share
    if load <= _MORE_DATA:
        return None
    seconds = work * (1 - 1 / load)
    return Finding(
        "imbalance",
        f"The others waited for {share.address}, which held {load:.1f} times an even share of the data: "
        f"{share.rows:,} rows, {format_bytes(share.nbytes)}.",
        "dxgb evens out rows, but never splits a query: break up or drop a huge one. If some rows hold far "
        "more values than others, shuffle the data.",
        seconds,
        (share.address,),
    )


def _too_many_workers(ranks: list[RankRecord]) -> Finding | None:
    # What even the busiest rank waits for is the exchange itself, not a slower peer.
    busiest = min(ranks, key=lambda rank: rank.waiting)
    share = busiest.waiting / (busiest.computing + busiest.waiting or 1)
    if share <= _COMMUNICATING_SHARE:
        return None
    rows = fmean(rank.share.rows for rank in ranks)
    return Finding(
        "too many workers",
        f"With about {rows:,.0f} rows each, all {len(ranks)} workers spent {share:.0%} or more of their "
        "boosting time communicating.",
        f"More workers will not help. Compare with n_workers={len(ranks) // 2}, or with fewer workers of "
        "more threads. A lower max_bin or max_depth sends less, and `dxgb doctor` measures the network.",
        busiest.waiting,
    )
