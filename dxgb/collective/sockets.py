"""Reaching the sockets that XGBoost opens. Breaking them is the only way to end its blocking calls.

A broken connection must end with a reset. At a plain end of stream, the event loop of XGBoost's collective
(src/collective/loop.cc) wakes the caller before it notes the error. So an allreduce can return a wrong sum,
and the next one then waits for good.
"""

import ctypes
import os
import socket
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dxgb.errors import AttemptError

_LIBC = ctypes.CDLL(None)
_IS_LINUX = sys.platform == "linux"
_PROBE_SECONDS = 2
_SO_PEERNAME = 28
# Of Linux's tcp_info: unanswered retransmissions and probes, and milliseconds since data and since an ACK.
_TCP_INFO = struct.Struct("2x2B48x2I")


Address = tuple[str, int]


class Ends(NamedTuple):
    """The addresses that identify a TCP socket."""

    local: Address
    peer: Address | None  # None for a listener

    @property
    def listens_everywhere(self) -> bool:
        return self.peer is None and self.local[0] in ("0.0.0.0", "::") and self.local[1] > 0


def native_sockets() -> Iterator[tuple[int, Ends, socket.socket]]:
    """Each TCP socket of this process that Python did not open: its descriptor, its ends and a view of it.

    Python marks its own as not inheritable, and XGBoost does not. Nor do other native libraries.
    """
    for descriptor in _descriptors():
        with suppress(OSError):
            if not (os.get_inheritable(descriptor) and stat.S_ISSOCK(os.fstat(descriptor).st_mode)):
                continue
            duplicate = os.dup(descriptor)
            try:
                # With no default time-out in force, this leaves the socket's blocking mode alone.
                view: Any = socket.SocketType(fileno=duplicate)
            except OSError:
                os.close(duplicate)
                continue
            try:
                if view.family in (socket.AF_INET, socket.AF_INET6) and view.type == socket.SOCK_STREAM:
                    yield descriptor, Ends(view.getsockname()[:2], _peer(view)), view
            finally:
                view.close()


def all_ends() -> set[Ends]:
    return {ends for _, ends, _ in native_sockets()}


def sever(wanted: set[Ends]) -> None:
    for view in _among(wanted):
        if _IS_LINUX:
            # Connecting to the unspecified family resets both ends. Python cannot spell that address.
            _LIBC.connect(view.fileno(), bytes(16), 16)
        with suppress(OSError):
            view.shutdown(socket.SHUT_RDWR)


def reset_on_close(wanted: set[Ends], enabled: bool) -> None:
    """Make closing these sockets send a reset and drop what is unsent, even if the process is killed."""
    for view in _among(wanted):
        with suppress(OSError):
            view.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", enabled, 0))


def keep_probing(wanted: set[Ends], patience: float) -> None:
    """A peer's kernel answers these probes however slow its rank is."""
    count = min(127, 1 + int(patience / _PROBE_SECONDS))
    options = {"TCP_KEEPIDLE": _PROBE_SECONDS, "TCP_KEEPINTVL": _PROBE_SECONDS, "TCP_KEEPCNT": count}
    options["TCP_KEEPALIVE"] = _PROBE_SECONDS  # macOS's name for the first
    for view in _among(wanted):
        with suppress(OSError):
            view.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in options.items():
                if hasattr(socket, option):
                    view.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


def any_unanswered(wanted: set[Ends], patience: float) -> bool:
    """With bytes on their way there are no probes, and the kernel would retry for a quarter of an hour."""
    for view in _among(wanted):
        with suppress(OSError, AttributeError):
            info = view.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            resent, probes, *silences = _TCP_INFO.unpack(info)
            if (resent or probes > 1) and min(silences) > 1000 * patience:
                return True
    return False


def swap_listener(older: set[Ends], listener: socket.socket) -> None:
    """Put `listener` in the place of the one at its host that is not among `older`.

    XGBoost cannot bind a port that closed connections linger on, as they do for a minute after a run.
    """
    host = listener.getsockname()[0]
    new = [
        fd
        for fd, ends, _ in native_sockets()
        if ends not in older and not ends.peer and ends.local[0] == host
    ]
    if len(new) != 1:
        raise AttemptError("another thread of the scheduler began to listen as the tracker did")
    listener.setblocking(os.get_blocking(new[0]))
    os.dup2(listener.fileno(), new[0])


def on_port(port: int) -> tuple[set[Ends], set[Ends]]:
    """The listeners, and the connections that they have accepted."""
    found = {ends for ends in all_ends() if ends.local[1] == port}
    listeners = {ends for ends in found if ends.peer is None}
    return listeners, found - listeners


def _among(wanted: set[Ends]) -> Iterator[socket.socket]:
    return (view for _, ends, view in native_sockets() if ends in wanted)


def _peer(view: socket.socket) -> Address | None:
    with suppress(OSError):
        host, port, *_ = view.getpeername()
        return host, port
    if _IS_LINUX:  # which names the peer of a socket that is still connecting in another way
        size, place = (16, slice(4, 8)) if view.family == socket.AF_INET else (28, slice(8, 24))
        with suppress(OSError):
            address = view.getsockopt(socket.SOL_SOCKET, _SO_PEERNAME, size)
            return socket.inet_ntop(view.family, address[place]), int.from_bytes(address[2:4])
    return None


def _descriptors() -> list[int]:
    return [int(entry.name) for entry in Path("/dev/fd").iterdir()]
