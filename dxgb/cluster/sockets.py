"""Reaching the sockets that XGBoost opens. Shutting them down is the only way to end its blocking calls."""

import os
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 4}


def native_sockets() -> Iterator[tuple[int, socket.socket]]:
    """Each TCP socket of this process that Python did not open, with its inode, which is never reused soon.

    Python marks its own as not inheritable, and XGBoost does not.
    """
    for entry in Path("/dev/fd").iterdir():
        with suppress(OSError):
            if not (os.get_inheritable(int(entry.name)) and stat.S_ISSOCK(os.fstat(int(entry.name)).st_mode)):
                continue
            duplicate = os.dup(int(entry.name))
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


def on_port(port: int, *, listening: bool) -> set[int]:
    return {
        inode
        for inode, view in native_sockets()
        if view.getsockname()[1] == port
        and view.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN) == listening
    }
