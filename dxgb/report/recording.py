"""`performance_report`: which runs a report covers, and when it is written."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distributed import Client


def open_reports() -> list[Any]:
    """The reports that cover a run started here and now."""
    return []


def before_closing(client: "Client") -> None:
    """Let the open reports ask a cluster that is about to close for Dask's own report."""
