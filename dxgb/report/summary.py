"""A report's figures as JSON data. docs/reports.md describes the format; the page is drawn from it alone."""

import math
import platform
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import import_module
from typing import Any

from dxgb.events import Phase, RoundFinished
from dxgb.report.diagnosis import diagnose
from dxgb.report.record import AttemptRecord, RankRecord, RunRecord, Span, computing_seconds

Json = dict[str, Any]

FORMAT = "dxgb-report"
VERSION = 1
PACKAGES = ("dxgb", "xgboost", "dask", "distributed", "numpy", "pandas")

_HIGHER_IS_BETTER = re.compile(r"(auc|aucpr|pre|map|ndcg|ams|interval-regression-accuracy)(@.*)?-?")
_LOWER_IS_BETTER = re.compile(r"(rmsl?e|map?e|mphe|m?logloss|m?error|quantile|.*-(nloglik|deviance))(@.*)?")


def versions() -> dict[str, str]:
    """The versions of Python and the main packages in this process."""
    return {
        "python": platform.python_version(),
        **{name: import_module(name).__version__ for name in PACKAGES},
    }


def summarize(records: Iterable[RunRecord]) -> Json:
    runs = [_plain(_run(record)) for record in records]
    return {"format": FORMAT, "version": VERSION, "versions": versions(), "runs": runs}


def _run(record: RunRecord) -> Json:
    now = time.time() - record.started if record.ended is None else record.ended
    rounds = [event for _, event in sorted(record.rounds.copy().items())]
    curves = _curves(rounds)
    data, model = record.data, record.model
    old_rounds = data.old_rounds if data else 0
    return {
        "status": record.status,
        "error": record.error,
        "started": datetime.fromtimestamp(record.started, UTC).isoformat(timespec="seconds"),
        "seconds": now,
        "findings": [asdict(finding) for finding in diagnose(record, now)],
        "notices": record.notices,
        "phases": {str(phase): seconds for phase, seconds in record.phase_seconds(now).items()},
        "timeline": _spans("phase", record.phases, now),
        "waits": _spans("reason", record.waits, now),
        "data": data
        and {
            "rows": data.rows,
            "features": data.features,
            "partitions": data.partitions,
            "validation_rows": dict(data.validation_rows),
        },
        "workers": _workers(record),
        "attempts": [_attempt(attempt) for attempt in record.attempts],
        "failures": [asdict(failure) for failure in record.failures],
        "rounds": {
            "planned": record.planned_rounds,
            "old": old_rounds,
            "best": _best_round(record, old_rounds, rounds, curves),
            "numbers": [old_rounds + event.round for event in rounds],
            "seconds": [event.seconds or None for event in rounds],
            "scores": curves,
        },
        "model": model and {"rounds": model.rounds, "stages": record.stages, "importance": model.importance},
        "params": record.params,
        "checkpoint": record.checkpoint,
    }


def _spans(key: str, spans: Sequence[Span], now: float) -> list[Json]:
    return [{key: str(span.label), "start": span.start, "seconds": span.seconds(now)} for span in spans]


def _workers(record: RunRecord) -> list[Json]:
    by_address: dict[str, list[RankRecord]] = {}
    for attempt in record.attempts:
        for address, rank in attempt.ranks.items():
            by_address.setdefault(address, []).append(rank)
    lost = {address for failure in record.failures for address in failure.workers}
    return [_worker(ranks, address in lost) for address, ranks in by_address.items()]


def _worker(ranks: list[RankRecord], lost: bool) -> Json:
    """Return one worker's figures.

    Its times add up over the attempts. Its share and standing are those of its last attempt.
    """
    status = ranks[-1].status
    return asdict(ranks[-1].share) | {
        "moved_bytes": sum(rank.share.moved_bytes for rank in ranks),
        "peak_memory": max(rank.peak_memory for rank in ranks),
        "computing": sum(rank.computing for rank in ranks),
        "waiting": sum(rank.waiting for rank in ranks),
        "lost": lost,
        "last_seen": status
        and {
            "time": ranks[-1].samples[-1][0],
            "phase": str(status.phase),
            "rounds": status.rounds,
            "in_user_code": status.in_user_code,
        },
    }


def _attempt(attempt: AttemptRecord) -> Json:
    return {
        "number": attempt.number,
        "start": attempt.start,
        "first_round": attempt.first_round,
        "cluster_workers": attempt.workers,
        "ranks": [_history(rank) for rank in attempt.ranks.values()],
    }


def _history(rank: RankRecord) -> Json:
    samples = rank.samples
    return {
        "address": rank.share.address,
        "rows": rank.share.rows,
        "time": [time for time, _ in samples],
        "binning": [status.seconds.get(Phase.BINNING, 0.0) for _, status in samples],
        "margins": [status.seconds.get(Phase.MARGINS, 0.0) for _, status in samples],
        "computing": [computing_seconds(status) for _, status in samples],
        "waiting": [status.waiting for _, status in samples],
    }


def _curves(rounds: Sequence[RoundFinished]) -> dict[str, dict[str, list[float]]]:
    curves: dict[str, dict[str, list[float]]] = {}
    for position, event in enumerate(rounds):
        for name, metrics in event.scores.items():
            for metric, value in metrics.items():
                if metric not in curves.setdefault(name, {}):
                    curves[name][metric] = [math.nan] * len(rounds)
                curves[name][metric][position] = value
    return curves


def _best_round(
    record: RunRecord,
    old_rounds: int,
    rounds: Sequence[RoundFinished],
    curves: dict[str, dict[str, list[float]]],
) -> int | None:
    """Return the best round's place in the model, or None if it is unknown.

    It is early stopping's choice, or else the best of the curve that early stopping would watch, provided
    that the metric's direction is known.
    """
    chosen = record.model.best_iteration if record.model else None
    if chosen is not None and chosen >= old_rounds:
        return chosen
    if not curves:
        return None
    metric, values = list(list(curves.values())[-1].items())[-1]
    sign = (
        -1 if _HIGHER_IS_BETTER.fullmatch(metric) else 1 if _LOWER_IS_BETTER.fullmatch(metric) else math.nan
    )
    scored = [(sign * value, event.round) for value, event in zip(values, rounds, strict=True)]
    best = min((pair for pair in scored if not math.isnan(pair[0])), default=None)
    return None if best is None else old_rounds + best[1]


def _plain(value: Any) -> Any:
    """Convert to strict JSON data, which has no NaN, infinity, tuples or NumPy scalars."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "item"):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
