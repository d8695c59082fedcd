"""Which run may use which workers. Pure but for the clock."""

import itertools
import time
from collections.abc import Collection
from dataclasses import dataclass

_LEASE_SECONDS = 25


@dataclass
class _Lease:
    """The workers that one run holds, and when its client last renewed them."""

    client: str
    renewed: float = 0.0
    held: frozenset[str] = frozenset()
    wanted: frozenset[str] = frozenset()
    ticket: int = 0  # its place in the queue, while it waits


class Leases:
    """The runs on a cluster, and the workers that each has to itself. A frozen client's lease lapses."""

    def __init__(self) -> None:
        self._leases: dict[str, _Lease] = {}  # by run
        self._tickets = itertools.count(1)

    def renew(self, run: str, client: str) -> None:
        self._leases.setdefault(run, _Lease(client)).renewed = time.monotonic()

    def acquire(self, run: str, addresses: Collection[str]) -> list[str]:
        """Lease all of these workers or none, first come first served. Returns those in the way."""
        mine = self._leases[run]
        mine.held, mine.wanted = frozenset(), frozenset(addresses)
        mine.ticket = mine.ticket or next(self._tickets)
        queued = {*other.wanted for other in self._live().values() if other.ticket < mine.ticket}
        if not (taken := mine.wanted & (self.held_by_others(run) | queued)):
            mine.held, mine.wanted, mine.ticket = mine.wanted, frozenset(), 0
        return sorted(taken)

    def release(self, run: str) -> None:
        if lease := self._leases.get(run):
            lease.held = lease.wanted = frozenset()

    def end(self, names: Collection[str]) -> list[str]:
        """End the runs that have these names or belong to clients of these names, and return them."""
        ended = [run for run, lease in self._leases.items() if run in names or lease.client in names]
        for run in ended:
            del self._leases[run]
        return ended

    def runs(self) -> list[str]:
        return list(self._leases)

    def held_by(self, run: str) -> frozenset[str]:
        return self._leases[run].held

    def held_by_others(self, run: str) -> set[str]:
        return {*lease.held for name, lease in self._live().items() if name != run}

    def _live(self) -> dict[str, _Lease]:
        now = time.monotonic()
        return {run: lease for run, lease in self._leases.items() if now - lease.renewed < _LEASE_SECONDS}
