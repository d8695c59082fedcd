"""Which worker containers to ask for and which to end. This is policy alone: the master acts on it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import skein

from dxgb.errors import ClusterError
from dxgb.yarn.causes import is_out_of_memory, memory_advice

_LINGER_SECONDS = 30  # long enough for YARN to say why a container's worker left
_RETRY_SECONDS = 60


@dataclass
class Changes:
    """What the master is to do after one review of the containers, and to tell the user."""

    add: int = 0
    kill: list[str] = field(default_factory=list)
    retire: int = 0  # connected workers, whose data must move first
    notes: list[str] = field(default_factory=list)


@dataclass
class Fleet:
    """The number of workers that is wanted, and the history that decides whether to replace a lost one."""

    target: int
    memory_kills_are_fatal: bool  # a job would only do the same again; a person can try something else
    _last_seen: dict[str, float] = field(default_factory=dict)
    _mourned: set[str] = field(default_factory=set)
    _failed_starts: int = 0
    _next_request: float = 0

    def review(
        self, containers: Sequence[skein.model.Container], connected: Collection[str], now: float
    ) -> Changes:
        """`containers` are all there have been. `connected` names those whose worker the scheduler has."""
        if set(connected) - set(self._last_seen):
            self._failed_starts, self._next_request = 0, 0
        self._last_seen.update(dict.fromkeys(connected, now))

        orders = Changes()
        for container in containers:
            if str(container.state) == "FAILED" and container.id not in self._mourned:
                self._mourned.add(container.id)
                orders.notes.append(self._judge(container, bool(connected), now))

        live = [c.id for c in containers if str(c.state) in ("WAITING", "REQUESTED", "RUNNING")]
        gone = [name for name in live if now - self._last_seen.get(name, now) > _LINGER_SECONDS]
        kept = [name for name in live if name not in gone]
        absent = [name for name in reversed(kept) if name not in connected]
        surplus = max(len(kept) - self.target, 0)
        orders.kill = gone + absent[:surplus]
        orders.retire = max(surplus - len(absent), 0)
        if now >= self._next_request:
            orders.add = max(self.target - len(kept), 0)
        return orders

    def _judge(self, container: skein.model.Container, others_run: bool, now: float) -> str:
        why = container.exit_message.strip()
        if is_out_of_memory(why):
            advice = memory_advice(container.id, ". Raise the workers' memory, or add workers", why)
            note = f"{advice} {why}"
            if self.memory_kills_are_fatal or not self._last_seen:
                raise ClusterError(note)
            return note
        if container.id not in self._last_seen:
            self._failed_starts += 1
            # One bad node can fail many before the first on a good node has joined.
            if self._failed_starts >= max(3, 2 * self.target):
                if not others_run:
                    raise ClusterError(
                        f"{self._failed_starts} workers in a row failed to start. "
                        f"The last, in {container.yarn_container_id}: {why}"
                    )
                self._next_request = now + _RETRY_SECONDS
        return f"lost {container.id} in {container.yarn_container_id}, and will replace it: {why}"
