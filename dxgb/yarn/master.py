"""The driver's container. It runs the scheduler and the job, keeps workers up and ends the application."""

import asyncio
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask
import skein
from distributed import Scheduler

from dxgb.config import timeout
from dxgb.errors import ClusterError, listing
from dxgb.yarn import container
from dxgb.yarn.fleet import Fleet
from dxgb.yarn.logs import last_lines
from dxgb.yarn.outbox import Outbox
from dxgb.yarn.plan import SCHEDULER_KEY, WORKER_SERVICE, Plan

_POLL_SECONDS = 0.25
_NOTE_SECONDS = 30


class Master:
    """An application's supervisor: it keeps the workers up, runs the job and answers the client."""

    def __init__(self, plan: Plan, application: skein.ApplicationClient, scheduler: Scheduler) -> None:
        self._plan = plan
        self._application = application
        self._scheduler = scheduler
        self._fleet = Fleet(plan.n_workers, memory_kills_are_fatal=plan.job is not None)
        # skein sends this process's output to a file in the container's log folder.
        self._outbox = Outbox(logs=Path("/proc/self/fd/1").resolve().parent, work=Path.cwd())
        self._ready = False
        self._ending: dict[str, Any] | None = None
        self._collected = False
        self._last_heard = time.monotonic()
        # The client calls these over the scheduler's own TLS port.
        scheduler.handlers.update(dxgb_follow=self._follow, dxgb_read=self._read, dxgb_leave=self._leave)
        if plan.job is not None:
            # A script's `client.shutdown()` would take that port away before its outputs are fetched.
            scheduler.handlers["terminate"] = lambda: None

    async def run(self) -> None:
        """Return if all went well, else raise the reason."""
        self._application.kv[SCHEDULER_KEY] = self._scheduler.address.encode()
        tasks = [asyncio.create_task(self._keep_workers()), asyncio.create_task(self._serve())]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    def _follow(self, offsets: dict[str, int], n_workers: int | None = None) -> dict[str, Any]:
        self._last_heard = time.monotonic()
        if n_workers is not None:
            self._fleet.target = n_workers
        return {"printed": self._outbox.printed_since(offsets), "ready": self._ready, "ending": self._ending}

    def _read(self, name: str, offset: int) -> bytes:
        self._last_heard = time.monotonic()
        return self._outbox.read(name, offset)

    def _leave(self) -> None:
        self._collected = True

    async def _serve(self) -> None:
        await self._wait_for_workers()
        self._ready = True
        if self._plan.job is None:
            await self._wait_for_client(timeout("workers"))
            raise ClusterError(
                f"The cluster's owner was silent for {timeout('workers'):g} s, so it was closed."
            )
        status = await self._run_job()
        self._fleet.target = 0
        files = self._outbox.written_files()
        self._ending = {"status": status, "files": files}
        if self._plan.attached:
            await self._wait_for_client(timeout("workers" if files else "silence"))
        if status:
            raise ClusterError(
                f"The job exited with status {status}.\n{last_lines(self._outbox.last_words())}"
            )
        if files and not self._collected:
            raise ClusterError(
                f"The job wrote {listing(files)} inside its container, and no client was there to take them. "
                "Write outputs to a URL, or wait for the job."
            )

    async def _wait_for_client(self, patience: float) -> None:
        """Until it has left, or has been silent for too long."""
        while not self._collected and time.monotonic() - self._last_heard < patience:
            await asyncio.sleep(_POLL_SECONDS)

    async def _wait_for_workers(self) -> None:
        started = noted = time.monotonic()
        while (joined := len(self._scheduler.workers)) < self._fleet.target:
            now = time.monotonic()
            late = now - started > timeout("workers")
            if late or now - noted > _NOTE_SECONDS:
                noted = now
                granted = await asyncio.to_thread(self._application.get_containers, states=["RUNNING"])
                state = (
                    f"YARN has granted {len(granted)} of {self._fleet.target} workers, and {joined} joined"
                )
                if late:
                    raise ClusterError(
                        f"After {now - started:.0f} s (dxgb.timeouts.workers), {state}. "
                        "Ask for fewer or smaller workers, use another queue, or allow more time."
                    )
                self._outbox.note(f"waiting: {state}")
            await asyncio.sleep(_POLL_SECONDS)

    async def _run_job(self) -> int:
        streams = self._outbox.streams
        with streams["stdout"].open("ab") as stdout, streams["stderr"].open("ab") as stderr:
            command = [sys.executable, "-m", "dxgb.yarn.driver", self._scheduler.address]
            job = await asyncio.create_subprocess_exec(
                *command, stdin=asyncio.subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )
        status = await job.wait()
        return status if status >= 0 else 128 - status  # as a shell reports a signal

    async def _keep_workers(self) -> None:
        states = skein.model.ContainerState.values()
        while True:
            containers = await asyncio.to_thread(self._application.get_containers, states=states)
            connected = [str(worker.name) for worker in self._scheduler.workers.values()]
            orders = self._fleet.review(containers, connected, time.monotonic())
            for note in orders.notes:
                self._outbox.note(note)
            if orders.retire:
                retired = await self._scheduler.retire_workers(n=orders.retire, close_workers=True)
                orders.kill += [worker["name"] for worker in retired.values()]
            for name in orders.kill:
                await asyncio.to_thread(self._application.kill_container, name)
            if orders.add:
                await asyncio.to_thread(self._application.scale, WORKER_SERVICE, delta=orders.add)
            await asyncio.sleep(2 * _POLL_SECONDS)


async def serve(application: skein.ApplicationClient) -> None:
    try:
        plan = container.take_plan()
        if plan.dashboard_address is None:
            dask.config.set({"distributed.scheduler.http.routes": []})
        scheduler = await Scheduler(
            host=container.host(),
            port=0,
            protocol="tls",
            dashboard=plan.dashboard_address is not None,
            dashboard_address=plan.dashboard_address or container.NO_DASHBOARD,
        )
        await Master(plan, application, scheduler).run()
        verdict = ("SUCCEEDED", "The job succeeded.")
    except ClusterError as error:
        verdict = ("FAILED", str(error))
    with suppress(skein.exceptions.ConnectionError):
        application.shutdown(*verdict)
    # skein ends this process. If it exited first, skein would report that instead of the verdict.
    await asyncio.sleep(timeout("silence"))


if __name__ == "__main__":
    container.use_application_credentials()
    asyncio.run(serve(skein.ApplicationClient.from_current()))
