"""Starting a tracker at an address that every rank can reach."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence

from dxgb import config
from dxgb.cluster.collective import Invitation
from dxgb.cluster.session import Session
from dxgb.errors import ClusterError, InputError


async def invite(session: Session, addresses: Sequence[str]) -> dict[str, Invitation]:
    """The coordinator stops the tracker at the end of the attempt."""
    configured, failures = config.setting("tracker.host"), []
    hosts = [str(configured)] if configured else await session.ask("hosts")
    for host in hosts:
        port = await _open(session, host)
        probes = await session.tell(addresses, "probe", host, port, config.timeout("connect") / len(hosts))
        if cut_off := [(address, why) for address, (seen, why) in probes.items() if seen is None]:
            failures.append(f"{cut_off[0][0]} cannot reach {host}, port {port} ({cut_off[0][1]})")
            continue
        await session.ask("start_tracker", session.run, len(addresses))
        ports = _worker_ports(session, addresses)
        return {a: Invitation(probes[a][0], port, rank, ports[a]) for rank, a in enumerate(addresses)}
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


def _worker_ports(session: Session, addresses: Sequence[str]) -> dict[str, int]:
    """The ranks of a host take the ports of the range in turn."""
    setting = str(config.setting("worker-port") or 0)
    first, _, last = setting.partition(":")
    if not (first.isdecimal() and (last or first).isdecimal()):
        raise InputError(f'dxgb.worker-port is "{setting}". Give a port, or a range such as "9100:9107".')
    taken: Counter[str] = Counter()
    ports = {}
    for address in addresses:
        host = session.workers[address].host if address in session.workers else address
        ports[address] = int(first) and int(first) + taken[host]
        taken[host] += 1
        if ports[address] > int(last or first):
            raise ClusterError(
                f'dxgb.worker-port is "{setting}", and {host} runs more ranks than that has ports. Widen the range.'
            )
    return ports
