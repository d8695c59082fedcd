"""`performance_report`: which runs a report covers, and when it is written."""

import asyncio
import logging
import os
import threading
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any

lazy from distributed import Client

from dxgb.errors import InputError
from dxgb.events import Event, Listener, RunStarted
from dxgb.report.dask_report import DaskReport
from dxgb.report.record import RunRecord
from dxgb.report.summary import Json, summarize
from dxgb.report.wording import redacted
lazy from dxgb.report.files import ReportFiles  # a run without a report needs no templates

logger = logging.getLogger("dxgb")

STALL_SECONDS = 30

_open: list[performance_report] = []
_entered_here: ContextVar[tuple[performance_report, ...]] = ContextVar("dxgb_reports", default=())


class performance_report:
    """Report on every `train`, `cv` and estimator fit in a `with` or `async with` block.

    The block gives a dict. When the block ends, however it ends, the dict is filled with the figures, the
    page is written to `path`, and the figures beside it as JSON.

    Parameters
    ----------
    path
        A file name or fsspec URL that ends in `.html`. It is tried on entry.
    dask_report
        Whether to write Dask's own performance report too, as `<name>-dask.html`.
    storage_options
        For fsspec.
    keep_clear
        Paths that the report must leave free even if no file is there yet, such as the model's.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = "dxgb-report.html",
        *,
        dask_report: bool = True,
        storage_options: Mapping[str, Any] | None = None,
        keep_clear: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        self._path = path
        self._wants_dask_report = dask_report
        self._storage_options = storage_options or {}
        self._keep_clear = [keep_clear] if isinstance(keep_clear, str | os.PathLike) else list(keep_clear)
        self._writing = threading.Lock()

    def __enter__(self) -> Json:
        self._figures: Json = {}
        self._records: list[RunRecord] = []
        self._dask_report: DaskReport | None = None
        self._dask_outcome: Json | None = None
        self._stall_written: tuple[object, ...] = ()
        self._thread = threading.current_thread()
        try:
            self._files = ReportFiles(self._path, self._storage_options, self._keep_clear)
            self._write(opening=True)
        except Exception as error:
            raise InputError(
                redacted(f"Cannot write a report to {str(self._path)!r} ({error}). ")
                + "Name an .html file in a place that you can write to."
            ) from None
        _open.append(self)
        _entered_here.set((*_entered_here.get(), self))
        return self._figures

    def __exit__(self, *error: object) -> None:
        self._close()
        self._finish()

    async def __aenter__(self) -> Json:
        return self.__enter__()

    async def __aexit__(self, *error: object) -> None:
        self._close()
        await asyncio.to_thread(self._finish)

    def recorder(self, client: Client | None) -> Listener:
        """Return a listener that records one run in this report."""
        record: RunRecord

        def listen(event: Event) -> None:
            nonlocal record
            if not isinstance(event, RunStarted):
                record.add(event)
                return
            record = RunRecord(event)
            self._records.append(record)
            if client is not None and self._wants_dask_report and self._dask_report is None:
                self._dask_report = DaskReport(client)

        return listen

    def write_if_stalled(self, now: float) -> None:
        """Write the report once for each standstill, since a stalled run may end by being killed."""
        stalls = tuple(
            (record.started, record.last_progress)
            for record in self._records
            if record.ended is None and now - record.started - record.last_progress >= STALL_SECONDS
        )
        with self._writing:
            if stalls and stalls != self._stall_written and self in _open:
                self._stall_written = stalls
                self._write()

    def save_dask_report(self, client: Client | None = None) -> None:
        """Fetch and write Dask's own report, unless that has been done.

        If `client` is given, do so only if the report is of that client's cluster.
        """
        report = self._dask_report
        if report is None or self._dask_outcome or client not in (None, report.client):
            return
        # A frozen worker or scheduler holds it up, and whoever pressed Ctrl-C wants to be done.
        statuses = {record.status for record in self._records}
        seconds = 3 if "interrupted" in statuses else 10 if "failed" in statuses else 30
        try:
            self._dask_outcome = {"file": self._files.write_dask_page(report.fetch(seconds)), "problem": None}
        except Exception as error:
            self._dask_outcome = {"file": None, "problem": redacted(str(error))}

    def _close(self) -> None:
        _open.remove(self)
        _entered_here.set(tuple(report for report in _entered_here.get() if report is not self))

    def _finish(self) -> None:
        try:
            self.save_dask_report()
        finally:
            try:
                with self._writing:
                    self._write()
            except Exception as error:
                # To raise would hide the run's own error, or keep the caller from saving the model.
                logger.error(redacted(f"Could not write the report to {self._path} ({error!r})"))

    def _write(self, opening: bool = False) -> None:
        self._figures.update(summarize(self._records.copy()), dask_report=self._dask_outcome)
        self._files.write(self._figures, opening=opening)

    def _covers_this_call(self) -> bool:
        entered_here = _entered_here.get()
        if self in entered_here:
            return True
        if self._thread is threading.current_thread():
            return False  # the block is another asyncio task's
        # A thread inherits no context. One with a block of its own is no part of its siblings' blocks.
        return not entered_here or self._thread is threading.main_thread()


def open_reports() -> list[performance_report]:
    """The reports that cover a run started here and now."""
    return [report for report in _open.copy() if report._covers_this_call()]


def before_closing(client: Client) -> None:
    """Let the open reports ask a cluster that is about to close for Dask's own report."""
    for report in _open.copy():
        report.save_dask_report(client)
