"""A Dask cluster on YARN, for interactive use."""

# mypy: allow-untyped-calls

import asyncio
import atexit
import logging
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from distributed.core import Status
from distributed.deploy import Cluster

from dxgb.errors import ClusterError, check_count
from dxgb.yarn.application import POLL_SECONDS, owned
from dxgb.yarn.follower import Follower
from dxgb.yarn.hadoop import connect
from dxgb.yarn.request import ApplicationRequest, check_options
from dxgb.yarn.spec import build_spec

logger = logging.getLogger(__name__)


class YarnCluster(Cluster):
    """A scheduler and workers in YARN containers, behind TLS. It is ready once `n_workers` have joined.

    `environment` is a packed archive, or python://PATH or venv://PATH for one that the nodes have.
    `options` are `worker_vcores`, `worker_memory`, `driver_vcores`, `driver_memory`, `name`, `queue`,
    `node_label`, `tags`, `files`, `env`, `file_systems` and `dashboard_address`: see docs/yarn.md.
    """

    def __init__(
        self,
        environment: str | Path,
        n_workers: int = 0,
        *,
        principal: str | None = None,
        keytab: str | Path | None = None,
        **options: Any,
    ) -> None:
        check_options(options)
        self._request = ApplicationRequest(environment=str(environment), n_workers=n_workers, **options)
        spec = build_spec(self._request)
        self._target = self._request.n_workers
        self._following: asyncio.Task[None] | None = None
        self._failure: ClusterError | None = None
        self._owned = ExitStack()
        super().__init__(quiet=True)
        atexit.register(self._end)
        try:
            self._loop_runner.start()
            hadoop = self._owned.enter_context(connect(principal, keytab))
            self._application = self._owned.enter_context(owned(hadoop, spec))
            self.application_id = self.name = self._application.id
            self.security = self._application.security
            self.sync(self._connect, self._application.wait_for_scheduler(self._tell))
            self._owned.callback(self._application.finish)
        except BaseException:
            self.close()
            raise

    def scale(self, n: int) -> None:
        """Ask for `n` workers in all, and return at once. Those that leave hand their data over first."""
        count = check_count("The number of workers", n, least=0)
        if self.status != Status.running or self._failure:
            raise self._failure or ClusterError(f"{self.application_id} is closed. Start a new cluster.")
        self._target = count

    def scale_down(self, workers: Collection[str]) -> None:
        """For `adapt`, which has retired these workers already."""
        self._target = max(self._target - len(workers), 0)

    @property
    def plan(self) -> set[str]:
        """Workers that have yet to join get stand-in names, since `adapt` counts names."""
        joined = sorted(self.observed)[: self._target]
        return {*joined, *(f"requested_{number}" for number in range(len(joined), self._target))}

    requested = plan

    @property
    def dashboard_link(self) -> str:
        return str(super().dashboard_link) if self._request.dashboard_address else ""

    def close(self, timeout: float | None = None) -> Any:
        """End the application, whatever state its scheduler is in."""
        if self.asynchronous:  # as from `Client.shutdown`
            return asyncio.to_thread(self.close, timeout)
        self._end(timeout)
        self._loop_runner.stop()

    def _end(self, timeout: float | None = None) -> None:
        atexit.unregister(self._end)
        with self._owned, suppress(OSError):
            super().close(timeout or 10)
        self.status = Status.closed

    async def _connect(self, address: str) -> None:
        self._follower = Follower(self._application, address, self._show)
        self.scheduler_comm = self._follower.scheduler
        while not (await self._follower.follow())["ready"]:
            await asyncio.sleep(POLL_SECONDS)
        await self._start()
        self._following = asyncio.create_task(self._keep_in_touch())

    async def _keep_in_touch(self) -> None:
        """Tell the master how many workers to keep. It closes a cluster whose owner falls silent."""
        try:
            while self.status == Status.running:
                await self._follower.follow(self._target)
                await asyncio.sleep(2 * POLL_SECONDS)
        except ClusterError as error:
            self._failure = error
            if self._adaptive:
                self._adaptive.stop()
            self._tell(str(error))

    async def _wait_for_workers(self, n_workers: int = 0, timeout: float | None = None) -> None:
        """Raise the cause, if the application ends first."""
        joined = asyncio.create_task(super()._wait_for_workers(n_workers, timeout))
        while not self._failure and not (await asyncio.wait([joined], timeout=POLL_SECONDS))[0]:
            pass
        if self._failure:
            joined.cancel()
            raise self._failure
        if isinstance(joined.exception(), OSError):  # if the application has ended, this raises the cause
            await self._follower.follow()
        joined.result()

    async def _close(self) -> None:
        self.status = Status.closing
        if self._following:
            self._following.cancel()
        # A step of `adapt` that is under way would log a traceback if its connection closed.
        while self._adaptive and self._adaptive._adapting and not self._failure:
            await asyncio.sleep(0.01)
        await super()._close()

    def _show(self, stream: str, text: bytes) -> None:
        for line in text.decode(errors="replace").splitlines():
            self._tell(line)

    def _tell(self, line: str) -> None:
        self._log(line)
        logger.warning(line)
