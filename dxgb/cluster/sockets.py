"""Reaching the sockets that XGBoost opens. Breaking them is the only way to end its blocking calls.

A broken connection must end with a reset. At a plain end of stream XGBoost wakes the caller before it notes
the error, so that allreduce can return a wrong sum, and the next one then waits for good.
"""

import ctypes
import os
import socket
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_LIBC = ctypes.CDLL(None)
_PROBE_SECONDS = 2
# Of Linux's tcp_info: unanswered retransmissions and probes, and milliseconds since data and since an ACK.
_TCP_INFO = struct.Struct("2x2B48x2I")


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
    for view in _among(wanted):
        # On Linux, connecting to the unspecified family resets both ends. Python cannot spell that address.
        _LIBC.connect(view.fileno(), bytes(16), 16)
        with suppress(OSError):
            view.shutdown(socket.SHUT_RDWR)


def reset_on_close(wanted: set[int], enabled: bool) -> None:
    """It holds when the process is killed too. It drops what is not yet sent."""
    for view in _among(wanted):
        with suppress(OSError):
            view.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", enabled, 0))


def keep_probing(wanted: set[int], patience: float) -> None:
    """A peer's kernel answers these probes however slow its rank is."""
    count = min(127, 1 + int(patience / _PROBE_SECONDS))
    options = {"TCP_KEEPIDLE": _PROBE_SECONDS, "TCP_KEEPINTVL": _PROBE_SECONDS, "TCP_KEEPCNT": count}
    for view in _among(wanted):
        with suppress(OSError):
            view.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in options.items():
                if hasattr(socket, option):
                    view.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


def any_unanswered(wanted: set[int], patience: float) -> bool:
    """With bytes on their way there are no probes, and the kernel would retry for a quarter of an hour."""
    for view in _among(wanted):
        with suppress(OSError, AttributeError):
            info = view.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            resent, probes, *silences = _TCP_INFO.unpack(info)
            if (resent or probes > 1) and min(silences) > 1000 * patience:
                return True
    return False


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


def _among(wanted: set[int]) -> Iterator[socket.socket]:
    return (view for inode, view in native_sockets() if inode in wanted)


def _listens(view: socket.socket) -> bool:
    return bool(view.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))


def _descriptors() -> list[int]:
    return [int(entry.name) for entry in Path("/dev/fd").iterdir()]
