"""The Rabit tracker, which introduces the ranks to each other. It runs in the scheduler's process."""

import os
import socket
from contextlib import suppress

import xgboost
from xgboost.tracker import RabitTracker

from dxgb.collective import sockets
from dxgb.errors import ClusterError


class Tracker:
    """One attempt's tracker. A plain socket answers the workers' probes, which would block the real one."""

    def __init__(self, host: str, fallback: str, port: int) -> None:
        """It listens at `host` if that is an address of this machine, and else at `fallback`."""
        self._rabit: RabitTracker | None = None
        self.is_stopping = False  # it keeps its port until it has stopped
        self._is_fixed = bool(port)
        self._lingering: set[sockets.Ends] = set()
        self._address = _local_address(host) or _local_address(fallback) or fallback
        family = socket.AF_INET6 if ":" in self._address else socket.AF_INET
        try:
            self._placeholder = socket.create_server((self._address, port), family=family, backlog=4096)
        except OSError as error:
            raise ClusterError(
                f"The tracker cannot listen at {self._address}, port {port}: "
                f"{os.strerror(error.errno or 0)}. Free the port, or set dxgb.tracker.port to another."
            ) from None
        self.port: int = self._placeholder.getsockname()[1]

    def start(self, ranks: int) -> None:
        """Unless the port is a fixed one, this changes it."""
        with self._placeholder as listener:
            older = sockets.all_ends()
            self._rabit = RabitTracker(ranks, self._address, sortby="task")
            if self._is_fixed:
                listener.setblocking(False)
                with suppress(BlockingIOError):
                    while True:  # the workers' probes
                        listener.accept()[0].close()
                sockets.swap_listener(older, listener)
        with xgboost.config_context(verbosity=0):  # its thread would complain of every severed connection
            self._rabit.start()
        if not self._is_fixed:
            self.port = int(
                self._rabit.worker_args()["dmlc_tracker_port"]
            )  # this blocks until it has started

    def drop_strangers(self) -> None:
        """Once the ranks have met, a connection that lasts from one call to the next is not theirs."""
        _, connections = sockets.on_port(self.port)
        sockets.sever(connections & self._lingering)
        self._lingering = connections

    def stop(self) -> None:
        self._placeholder.close()
        rabit, self._rabit = self._rabit, None
        if rabit is not None:
            sockets.sever(sockets.on_port(self.port)[0])
            sockets.sever(sockets.on_port(self.port)[1])  # after the listener, so that none is missed
            with suppress(xgboost.core.XGBoostError), xgboost.config_context(verbosity=0):
                rabit.free()


def _local_address(host: str) -> str | None:
    with suppress(OSError):
        found = sorted(socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM), key=lambda entry: entry[0])
        family, _, _, _, address = found[0]
        with socket.socket(family) as trial:
            trial.bind(address)
        return str(address[0])
    return None
