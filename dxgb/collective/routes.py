"""Finding out, on a worker, how it reaches the tracker and which ports it has free."""

import socket
from contextlib import suppress
from typing import NamedTuple

import psutil


class Route(NamedTuple):
    """How one worker reaches the tracker."""

    tracker_host: str  # as the worker resolves it
    own_host: str  # at which the tracker sees the worker, and which it gives to the other ranks
    free_port: int  # on the worker


def probe(host: str, port: int, seconds: float) -> Route | str:
    """From a worker: how it reaches the tracker at `host`, or else why it cannot."""
    try:
        with (
            socket.create_connection((host, port), seconds) as connection,
            socket.socket(connection.family) as trial,
        ):
            trial.bind(("", 0))
            return Route(connection.getpeername()[0], connection.getsockname()[0], trial.getsockname()[1])
    except OSError as error:
        return error.strerror or "no answer"


def survey_ports(ports: range) -> tuple[list[int], int]:
    """Those that XGBoost can bind now, and how many more it can when closed connections stop lingering."""
    free = []
    for port in ports:
        with suppress(OSError), socket.socket() as trial:
            trial.bind(("", port))
            free.append(port)
    if len(free) == len(ports):
        return free, 0
    try:
        connections = psutil.net_connections("tcp")
    except psutil.AccessDenied:  # macOS lists them only for root
        return free, 0
    states = [(each.laddr.port, each.status) for each in connections if each.laddr.port in ports]
    held = {port for port, state in states if state != psutil.CONN_TIME_WAIT}
    return free, len({port for port, _ in states} - held - set(free))
