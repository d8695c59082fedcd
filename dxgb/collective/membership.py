"""One rank's membership of a Rabit collective, which another thread can end at any moment."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import xgboost
from xgboost import collective

from dxgb.collective import sockets

_LEAVE_SECONDS = 2
_SEVER_SECONDS = 30


@dataclass(frozen=True)
class Invitation:
    """Where one rank finds the others."""

    tracker: sockets.Address
    ranks: tuple[sockets.Address, ...]  # where each listens
    rank: int
    patience: float  # seconds without an answer from a peer's host, before the link counts as cut
    exchange_seconds: float  # that XGBoost waits for a peer in one exchange


class Membership:
    """One rank's place in the collective, which another thread can end by resetting its sockets.

    It tells XGBoost's sockets by their addresses, since other threads open their own meanwhile.
    """

    def __init__(self) -> None:
        self._invitation: Invitation | None = None
        self._owned: set[sockets.Ends] = set()
        self._older: set[sockets.Ends] | None = None  # set while XGBoost is opening sockets

    @contextmanager
    def joined(self, invitation: Invitation) -> Iterator[None]:
        self._invitation = invitation
        arguments: dict[str, Any] = {
            "dmlc_tracker_uri": invitation.tracker[0],
            "dmlc_tracker_port": invitation.tracker[1],
            "dmlc_worker_port": invitation.ranks[invitation.rank][1],
            "dmlc_task_id": f"{invitation.rank:08d}",
            "dmlc_retry": 1,
            "dmlc_timeout": math.ceil(invitation.exchange_seconds),
        }
        try:
            with self._opening_sockets():
                collective.CommunicatorContext(**arguments).__enter__()
            sockets.keep_probing(self._owned, invitation.patience)
            sockets.reset_on_close(self._owned, True)
            yield
            sockets.reset_on_close(self._owned, False)  # a peer may still have to read this rank's last bytes
        except BaseException:
            self._sever()  # so that the peers fail now, not when this rank has wound down
            raise
        finally:
            self._leave()

    def is_cut_off(self, patience: float) -> bool:
        return sockets.any_unanswered(self._owned, patience)

    def _sever(self) -> None:
        """Make the call that the rank is blocked in fail."""
        sockets.sever(self._owned | self._newly_opened())

    async def sever_until(self, has_left: Callable[[], bool]) -> None:
        """Break the rank's connections, and any that it opens meanwhile, until it has left or is stuck."""
        deadline = time.monotonic() + _SEVER_SECONDS
        while not has_left() and time.monotonic() < deadline:
            self._sever()
            await asyncio.sleep(0.02)

    @contextmanager
    def _opening_sockets(self) -> Iterator[None]:
        self._older = sockets.all_ends()
        try:
            with xgboost.config_context(verbosity=0):
                yield
        finally:
            self._owned, self._older = self._owned | self._newly_opened(), None

    def _newly_opened(self) -> set[sockets.Ends]:
        invitation, older = self._invitation, self._older
        if invitation is None or older is None:
            return set()
        new, known = sockets.all_ends() - older, {invitation.tracker, *invitation.ranks}
        links = {
            ends for ends in new if ends.local == invitation.ranks[invitation.rank] or ends.peer in known
        }
        # Each rank also listens for errors, on a port of XGBoost's choice. One listener too many is a
        # stranger's, and since there is no telling which, all are left alone.
        listeners, ports = {ends for ends in new if ends.listens_everywhere}, {port for _, port in known}
        for_peers = {ends for ends in listeners if ends.local[1] in ports}
        ranks_here = len({ends.local for ends in new if ends.local in invitation.ranks}) or 1
        return links | (listeners if len(listeners - for_peers) <= ranks_here else for_peers)

    def _leave(self) -> None:
        """Leaving tells the tracker, which may be gone, or stuck on a stranger's connection."""
        left = threading.Event()

        def sever_until_left() -> None:
            patience: float = _LEAVE_SECONDS
            while not left.wait(patience):
                self._sever()
                patience = 0.05

        watchdog = threading.Thread(target=sever_until_left, name="dxgb-leave", daemon=True)
        watchdog.start()
        try:
            with self._opening_sockets():
                try:
                    collective.finalize()
                except xgboost.core.XGBoostError:
                    self._sever()  # ends the thread that XGBoost leaves listening for errors
                    collective.init()  # drops the broken communicator now, and not when the thread ends
                    collective.finalize()
        finally:
            left.set()
            watchdog.join()
