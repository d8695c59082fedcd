"""Starting a tracker at an address that every rank can reach."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence

from dxgb import config
from dxgb.cluster.collective import Invitation
from dxgb.cluster.session import Session
from dxgb.errors import ClusterError, InputError

_LINGER_SECONDS = 70


async def invite(session: Session, addresses: Sequence[str]) -> dict[str, Invitation]:
    """The coordinator stops the tracker at the end of the attempt."""
    configured, failures = config.setting("tracker.host"), []
    hosts = [str(configured)] if configured else await session.ask("hosts")
    ports = await _worker_ports(session, addresses)
    for host in hosts:
        port = await _open(session, host)
        routes = await session.tell(addresses, "probe", host, port, config.timeout("connect") / len(hosts))
        if cut_off := [(address, why) for address, why in routes.items() if isinstance(why, str)]:
            failures.append(f"{cut_off[0][0]} cannot reach {host}, port {port} ({cut_off[0][1]})")
            continue
        port = await session.ask("start_tracker", session.run, len(addresses))
        ranks = tuple((routes[a].own_host, ports[a] or routes[a].free_port) for a in addresses)
        return {
            address: Invitation((routes[address].tracker_host, port), ranks, rank, config.timeout("silence"))
            for rank, address in enumerate(addresses)
        }
    raise ClusterError(
        f"The workers cannot reach the tracker on the scheduler's machine: {'; '.join(failures)}. Set "
        "dxgb.tracker.host to an address that they can reach, and dxgb.tracker.port to an open port."
    )


async def _open(session: Session, host: str) -> int:
    wanted, deadline = int(config.setting("tracker.port")), time.monotonic() + config.timeout("start")
    while (port := await session.ask("open_tracker", session.run, host, wanted)) is None:
        session.held_up(f"Waiting for another run to free the tracker's port, {wanted}.")
        if time.monotonic() > deadline:
            raise ClusterError(
                f"Another run keeps the tracker's port, {wanted}. Set dxgb.tracker.port to another."
            )
        await asyncio.sleep(0.1)
    return int(port)


async def _worker_ports(session: Session, addresses: Sequence[str]) -> dict[str, int]:
    """The ranks of a host take the free ports of the range in turn."""
    setting = str(config.setting("worker-port") or 0)
    first, _, last = setting.partition(":")
    if not (first.isdecimal() and (last or first).isdecimal()):
        raise InputError(f'dxgb.worker-port is "{setting}". Give a port, or a range such as "9100:9107".')
    if not int(first):
        return dict.fromkeys(addresses, 0)
    hosts = defaultdict(list)
    ports: dict[str, int] = {}
    for address in addresses:
        hosts[session.workers[address].host if address in session.workers else address].append(address)
    deadline = time.monotonic() + _LINGER_SECONDS
    for host, ranks in hosts.items():
        while True:
            replies = await session.tell(ranks[:1], "ports", range(int(first), int(last or first) + 1))
            free, lingering = replies[ranks[0]]
            if len(free) >= len(ranks):
                break
            if len(free) + lingering < len(ranks) or time.monotonic() > deadline:
                raise ClusterError(
                    f'{host} runs {len(ranks)} ranks and has {len(free)} free ports in "{setting}" '
                    "(dxgb.worker-port). Free those ports, or widen the range."
                )
            session.held_up(f"Waiting up to a minute for {host} to release the ports of an earlier run.")
            await asyncio.sleep(1)
        ports |= dict(zip(ranks, free, strict=False))
    return ports
