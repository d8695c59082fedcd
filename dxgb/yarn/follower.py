"""The client's end of the conversation with the master."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from distributed import rpc

from dxgb.config import timeout
from dxgb.errors import ClusterError
from dxgb.yarn.application import POLL_SECONDS, Application
from dxgb.yarn.outbox import STREAMS


class Follower:
    """A connection to the master. It hands what the application prints to `show`, with its stream's name."""

    def __init__(self, application: Application, address: str, show: Callable[[str, bytes], None]) -> None:
        arguments = application.security.get_connection_args("client")
        self.scheduler = rpc(address, connection_args=arguments, timeout=timeout("connect"))
        self._application = application
        self._show = show
        self._offsets = dict.fromkeys(STREAMS, 0)

    async def follow(self, n_workers: int | None = None) -> dict[str, Any]:
        """Catch up with the output, and return the master's state."""
        while True:
            state: dict[str, Any] = await self.ask("dxgb_follow", offsets=self._offsets, n_workers=n_workers)
            for stream, text in state["printed"].items():
                self._offsets[stream] += len(text)
                self._show(stream, text)
            if state["ending"] is None or not any(state["printed"].values()):
                return state

    async def ask(self, question: str, **arguments: Any) -> Any:
        """Ride out a broken connection, unless the application has ended: then raise the cause."""
        deadline = time.monotonic() + timeout("workers")
        answer = asyncio.create_task(self._keep_asking(question, arguments))
        try:
            while time.monotonic() < deadline:
                if (await asyncio.wait([answer], timeout=1))[0]:
                    return answer.result()
                await asyncio.to_thread(self._application.raise_if_ended)
        finally:
            answer.cancel()
        raise ClusterError(
            f"{self._application.id} is running, but its scheduler at {self.scheduler.address} "
            "does not answer. Check that this machine can reach the cluster's nodes."
        )

    async def _keep_asking(self, question: str, arguments: dict[str, Any]) -> Any:
        while True:
            try:
                return await getattr(self.scheduler, question)(**arguments)
            except OSError:
                await asyncio.sleep(POLL_SECONDS)
