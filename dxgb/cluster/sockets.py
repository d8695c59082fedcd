"""Reaching the sockets that XGBoost opens. Shutting them down is the only way to end its blocking calls."""

import os
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 4}


def native_sockets() -> Iterator[tuple[int, socket.socket]]:
    """Each TCP socket of this process that Python did not open, with its inode, which is never reused soon.

    Python marks its own as not inheritable, and XGBoost does not.
    """
    for descriptor in _descriptors():
        with suppress(OSError):
            if not (os.get_inheritable(descriptor) and stat.S_ISSOCK(os.fstat(descriptor).st_mode)):
                continue
            duplicate = os.dup(descriptor)
            try:
                # With no default time-out in force, this leaves the socket's blocking mode alone.
                view = socket.SocketType(fileno=duplicate)
            except OSError:
                os.close(duplicate)
                continue
            try:
                if view.family in (socket.AF_INET, socket.AF_INET6):
                    yield os.fstat(duplicate).st_ino, view  # type: ignore[misc]
            finally:
                view.close()


def inodes() -> set[int]:
    return {inode for inode, _ in native_sockets()}


def sever(wanted: set[int]) -> None:
    for inode, view in native_sockets():
        if inode in wanted:
            with suppress(OSError):
                view.shutdown(socket.SHUT_RDWR)


def detect_cut_links(wanted: set[int]) -> None:
    """A peer's kernel answers these probes however slow its rank is."""
    for inode, view in native_sockets():
        if inode in wanted:
            with suppress(OSError):
                view.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for option, value in _KEEPALIVE.items():
                    if hasattr(socket, option):
                        view.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


def swap_listener(created: set[int], listener: socket.socket) -> None:
    """Put `listener` in the place of the one among `created` that has its host.

    XGBoost cannot bind a port that closed connections linger on, as they do for a minute after a run.
    """
    host = listener.getsockname()[0]
    (wanted,) = (
        inode
        for inode, view in native_sockets()
        if inode in created and view.getsockname()[0] == host and _listens(view)
    )
    for descriptor in _descriptors():
        with suppress(OSError):
            if os.fstat(descriptor).st_ino == wanted and os.get_inheritable(descriptor):
                listener.setblocking(os.get_blocking(descriptor))
                os.dup2(listener.fileno(), descriptor)


def survey_ports(ports: range) -> tuple[list[int], int]:
    """Those that XGBoost can bind now, and how many more it can when closed connections stop lingering."""
    free = []
    for port in ports:
        with suppress(OSError), socket.socket() as trial:
            trial.bind(("", port))
            free.append(port)
    states = [
        (each.laddr.port, each.status) for each in psutil.net_connections("tcp") if each.laddr.port in ports
    ]
    held = {port for port, state in states if state != psutil.CONN_TIME_WAIT}
    return free, len({port for port, _ in states} - held - set(free))


def on_port(port: int) -> tuple[set[int], set[int]]:
    """The listeners, and the connections that they have accepted."""
    found = {inode: _listens(view) for inode, view in native_sockets() if view.getsockname()[1] == port}
    listeners = {inode for inode, listens in found.items() if listens}
    return listeners, found.keys() - listeners


def _listens(view: socket.socket) -> bool:
    return bool(view.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))


def _descriptors() -> list[int]:
    return [int(entry.name) for entry in Path("/dev/fd").iterdir()]
