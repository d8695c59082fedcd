"""Where a rank's time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from dxgb.events import Phase, RankStatus

_SCHEDULER_STATISTICS = Path("/proc/thread-self/schedstat")


class Meter:
    """One rank's clock and peak memory. The rank's thread writes it, and the event loop reads `status`."""

    def __init__(self, rounds: int) -> None:
        self.rounds = rounds
        self._phase = Phase.MOVING
        self._seconds: dict[Phase, float] = defaultdict(float)
        self._waiting = 0.0
        self._asleep_before: float | None = None
        self._in_user_code = False
        self._process = psutil.Process()
        self._peak_memory = 0

    @contextmanager
    def phase(self, phase: Phase) -> Iterator[None]:
        self._phase, start = phase, time.perf_counter()
        try:
            yield
        finally:
            self._seconds[phase] += time.perf_counter() - start

    @contextmanager
    def own_work(self, *, user_code: bool = False) -> Iterator[None]:
        """Time asleep in here is this rank's own, not a wait for its peers."""
        self.count_waiting()
        self._in_user_code = user_code
        try:
            yield
        finally:
            self._in_user_code, self._asleep_before = False, _asleep()

    def count_waiting(self) -> None:
        """The thread sleeps only while the collective sends, receives or waits for a peer."""
        now = _asleep()
        self._waiting += now - (now if self._asleep_before is None else self._asleep_before)
        self._asleep_before = now

    def sample_memory(self) -> None:
        self._peak_memory = max(self._peak_memory, self._process.memory_info().rss)

    def status(self) -> RankStatus:
        self.sample_memory()
        waiting = max(0.0, self._waiting)
        seconds = dict(self._seconds)
        return RankStatus(self._phase, self.rounds, seconds, waiting, self._in_user_code, self._peak_memory)


def _queued_seconds() -> float:
    """How long this thread has waited for a processor. Only Linux tells."""
    with suppress(OSError):
        return int(_SCHEDULER_STATISTICS.read_bytes().split()[1]) / 1e9
    return 0.0


def _asleep() -> float:
    """A clock that runs while this thread neither runs nor queues for a processor."""
    return time.perf_counter() - time.thread_time() - _queued_seconds()
