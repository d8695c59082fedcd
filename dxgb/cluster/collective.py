"""One rank's membership of a Rabit collective, which another thread can end at any moment."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import xgboost
from xgboost import collective

from dxgb.cluster import sockets

_LEAVE_SECONDS = 2
_SLOWEST_ROUND_SECONDS = 7 * 24 * 3600  # dxgb tells slow from dead, so XGBoost must not give up


@dataclass(frozen=True)
class Invitation:
    host: str
    port: int
    rank: int
    worker_port: int
    patience: float  # seconds without an answer from a peer's host, before the link counts as cut


class Membership:
    def __init__(self) -> None:
        self._owned: set[int] = set()
        self._foreign: set[int] | None = None  # set while XGBoost is opening sockets

    @contextmanager
    def joined(self, invitation: Invitation) -> Iterator[None]:
        arguments: dict[str, Any] = {
            "dmlc_tracker_uri": invitation.host,
            "dmlc_tracker_port": invitation.port,
            "dmlc_task_id": f"{invitation.rank:08d}",
            "dmlc_retry": 1,
            "dmlc_timeout": _SLOWEST_ROUND_SECONDS,
        }
        if invitation.worker_port:
            arguments["dmlc_worker_port"] = invitation.worker_port
        try:
            with self._opening_sockets():
                collective.CommunicatorContext(**arguments).__enter__()
            sockets.keep_probing(self._owned, invitation.patience)
            sockets.reset_on_close(self._owned, True)
            yield
            sockets.reset_on_close(self._owned, False)  # a peer may still have to read this rank's last bytes
        except BaseException:
            self.sever()  # so that the peers fail now, not when this rank has wound down
            raise
        finally:
            self._leave()

    def is_cut_off(self, patience: float) -> bool:
        return sockets.any_unanswered(self._owned, patience)

    def sever(self) -> None:
        """Make the call that the rank is blocked in fail. Repeat it until the rank has left."""
        foreign = self._foreign
        sockets.sever(self._owned | (set() if foreign is None else sockets.inodes() - foreign))

    @contextmanager
    def _opening_sockets(self) -> Iterator[None]:
        self._foreign = foreign = sockets.inodes()
        try:
            with xgboost.config_context(verbosity=0):
                yield
        finally:
            self._owned, self._foreign = self._owned | (sockets.inodes() - foreign), None

    def _leave(self) -> None:
        """Leaving tells the tracker, which may be gone, or stuck on a stranger's connection."""
        left = threading.Event()

        def sever_until_left() -> None:
            patience: float = _LEAVE_SECONDS
            while not left.wait(patience):
                self.sever()
                patience = 0.05

        watchdog = threading.Thread(target=sever_until_left, name="dxgb-leave", daemon=True)
        watchdog.start()
        try:
            with self._opening_sockets():
                try:
                    collective.finalize()
                except xgboost.core.XGBoostError:
                    self.sever()  # ends the thread that XGBoost leaves listening for errors
                    collective.init()  # drops the broken communicator now, and not when the thread ends
                    collective.finalize()
        finally:
            left.set()
            watchdog.join()
