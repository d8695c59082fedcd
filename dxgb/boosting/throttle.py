"""How many of its threads a rank should use. Pure.

XGBoost's threads spin while they wait for each other. On a crowded host that makes two slower than one.
"""

from dataclasses import dataclass

_WINDOW_SECONDS = 0.2
_CROWDED_SHARE = 0.3  # of the time, spent queueing for a processor
_RETRY_SECONDS = 10


@dataclass
class Throttle:
    most: int
    threads: int
    since: float
    queued_before: float
    retry_at: float = 0.0

    def adjust(self, now: float, queued: float) -> bool:
        """`queued` is how long the rank has waited for a processor. Returns whether `threads` changed."""
        if now - self.since < _WINDOW_SECONDS:
            return False
        share, before = (queued - self.queued_before) / (now - self.since), self.threads
        self.since, self.queued_before = now, queued
        if share > _CROWDED_SHARE:
            self.threads, self.retry_at = max(1, before // 2), now + _RETRY_SECONDS
        elif now > self.retry_at:
            self.threads = self.most
        return self.threads != before
