"""A submitted application, as the client that owns it sees it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import skein
from distributed import Security

from dxgb.config import timeout
from dxgb.errors import ClusterError
from dxgb.yarn.causes import explain
from dxgb.yarn.container import tls_settings
from dxgb.yarn.hadoop import Hadoop
from dxgb.yarn.plan import SCHEDULER_KEY

POLL_SECONDS = 0.25
_QUIET_SECONDS = 15  # an ordinary start is over by then


def has_ended(report: skein.model.ApplicationReport) -> bool:
    return str(report.state) in ("FINISHED", "FAILED", "KILLED")


class Application:
    """A handle on one submitted application: it waits for its start and its end, and says why it failed."""

    def __init__(self, hadoop: Hadoop, application_id: str) -> None:
        self.id = application_id
        self._hadoop = hadoop
        credentials = hadoop.credentials
        self.security = Security(
            **tls_settings(credentials.cert_bytes.decode(), credentials.key_bytes.decode())
        )

    def wait_for_scheduler(self, tell: Callable[[str], None]) -> str:
        """Return its address. `tell` hears why a slow start is slow."""
        started = time.monotonic()
        told = None
        while True:
            report = self._hadoop.report(self.id)
            if has_ended(report):
                raise self._failure(report)
            if str(report.state) == "RUNNING":
                holdup = f"its master on {report.host} has not given this machine a scheduler's address"
                # skein's own wait for a key can miss it.
                with suppress(skein.exceptions.SkeinError), self._hadoop.master(report) as master:
                    if address := master.kv.get(SCHEDULER_KEY):
                        return str(address.decode())
            else:
                holdup = f"it has yet to start in the queue {report.queue!r}. {report.diagnostics}".strip()
            waited = time.monotonic() - started
            if waited > timeout("workers"):
                raise ClusterError(
                    f"Gave {self.id} up after {waited:.0f} s (dxgb.timeouts.workers): {holdup}"
                )
            if waited > _QUIET_SECONDS and told != report.state:
                tell(f"waiting for {self.id}: {holdup}")
                told = report.state
            time.sleep(POLL_SECONDS)

    def wait_for_end(self, seconds: float) -> skein.model.ApplicationReport:
        """The latest report, whether or not the application has ended by then."""
        deadline = time.monotonic() + seconds
        while not has_ended(report := self._hadoop.report(self.id)) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return report

    def raise_if_ended(self) -> None:
        try:
            report = self._hadoop.report(self.id)
        except ClusterError:
            return  # an application outlives a restart of the ResourceManager
        if has_ended(report):
            raise self._failure(report) from None

    def finish(self) -> None:
        """End it as a success."""
        if str((report := self._hadoop.report(self.id)).state) == "RUNNING":
            with suppress(skein.exceptions.SkeinError), self._hadoop.master(report) as master:
                master.shutdown("SUCCEEDED", "Closed by its owner.")
            self.wait_for_end(timeout("silence"))

    def _failure(self, report: skein.model.ApplicationReport) -> ClusterError:
        return ClusterError(
            f"{self.id} ended as {report.final_status}. {explain(self.id, report.diagnostics)}"
        )


@contextmanager
def owned(hadoop: Hadoop, spec: skein.ApplicationSpec) -> Iterator[Application]:
    """Submit an application that does not outlive the block."""
    application_id = hadoop.submit(spec)
    try:
        yield Application(hadoop, application_id)
    finally:
        hadoop.kill(application_id)
