"""Starting each attempt's tracker at an address that all its ranks can reach."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from distributed import Scheduler
from distributed.comm import get_address_host

from dxgb.collective.membership import Invitation
from dxgb.collective.routes import Route
from dxgb.errors import AttemptError, ClusterError
from dxgb.scheduler.tracker import Tracker
from dxgb.scheduler.workers import Workers
from dxgb.worker.plugin import DxgbWorkerPlugin


@dataclass(frozen=True, kw_only=True)
class Network:
    """The client's configuration of the collective's addresses and time-outs."""

    tracker_host: str | None
    tracker_port: int  # 0 for any
    worker_ports: range  # empty for any
    connect_seconds: float
    exchange_seconds: float
    silence_seconds: float


class PortInUseError(ClusterError):
    """A configured port is taken, and will be free if the run waits. The message says what it waits for."""


class Trackers:
    """The tracker of each run's current attempt."""

    def __init__(self, scheduler: Scheduler, workers: Workers) -> None:
        self.by_run: dict[str, Tracker] = {}
        self._scheduler, self._workers = scheduler, workers

    async def start(self, run: str, addresses: Sequence[str], network: Network) -> dict[str, Invitation]:
        """Returns each worker's invitation. `addresses` are in the order of their ranks."""
        hosts, failures = [network.tracker_host] if network.tracker_host else self._own_hosts(), []
        ports = await self._worker_ports(addresses, network.worker_ports)
        for host in hosts:
            tracker = await self._open(run, host, network.tracker_port)
            seconds = network.connect_seconds / len(hosts)
            found = await self._workers.call(
                addresses, DxgbWorkerPlugin.find_route, host, tracker.port, seconds
            )
            if self.by_run.get(run) is not tracker or tracker.is_stopping:
                raise AttemptError("the tracker was stopped before it started")
            routes = {address: route for address, route in found.items() if isinstance(route, Route)}
            if cut_off := [address for address in addresses if address not in routes]:
                failures.append(
                    f"{cut_off[0]} cannot reach {host}, port {tracker.port} ({found[cut_off[0]]})"
                )
                continue
            tracker.start(len(addresses))
            ranks = tuple(
                (route.own_host, ports.get(address, route.free_port)) for address, route in routes.items()
            )
            return {
                address: Invitation(
                    (route.tracker_host, tracker.port),
                    ranks,
                    rank,
                    network.silence_seconds,
                    network.exchange_seconds,
                )
                for rank, (address, route) in enumerate(routes.items())
            }
        raise ClusterError(
            f"The workers cannot reach the tracker on the scheduler's machine: {'; '.join(failures)}. Set "
            "dxgb.tracker.host to an address that they can reach, and dxgb.tracker.port to an open port."
        )

    async def stop(self, run: str) -> None:
        if (tracker := self.by_run.get(run)) is not None and not tracker.is_stopping:
            tracker.is_stopping = True
            await asyncio.to_thread(tracker.stop)
            del self.by_run[run]

    async def _open(self, run: str, host: str, port: int) -> Tracker:
        await self.stop(run)
        if run in self.by_run or (port and any(other.port == port for other in self.by_run.values())):
            raise PortInUseError(f"another run to free the tracker's port, {port} (dxgb.tracker.port)")
        tracker = self.by_run[run] = Tracker(host, self._own_hosts()[0], port)
        return tracker

    def _own_hosts(self) -> list[str]:
        """This machine's addresses: those that workers have connected to, then the one it gives out."""
        used = [stream.comm.local_address for stream in self._scheduler.stream_comms.values() if stream.comm]
        hosts = [get_address_host(a) for a in [*used, self._scheduler.address] if not a.startswith("inproc")]
        return sorted(dict.fromkeys(hosts), key=lambda host: host.startswith("127.")) or ["127.0.0.1"]

    async def _worker_ports(self, addresses: Sequence[str], allowed: range) -> dict[str, int]:
        """The ranks of a host take the free ports of the range in turn."""
        hosts, ports = defaultdict(list), dict[str, int]()
        for address in addresses if allowed else ():
            state = self._scheduler.workers.get(address)
            hosts[state.host if state else address].append(address)
        for host, ranks in hosts.items():
            replies = await self._workers.call(ranks[:1], DxgbWorkerPlugin.survey_ports, allowed)
            free, lingering = replies[ranks[0]]
            if len(free) + lingering < len(ranks):
                raise ClusterError(
                    f"{host} runs {len(ranks)} ranks and has {len(free)} free ports in "
                    f'"{allowed[0]}:{allowed[-1]}" '
                    "(dxgb.worker-port). Free those ports, or widen the range."
                )
            if len(free) < len(ranks):
                raise PortInUseError(f"{host} to release the ports of an earlier run, which takes a minute")
            ports |= dict(zip(ranks, free, strict=False))
        return ports
