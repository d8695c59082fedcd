import logging
import time
from contextlib import contextmanager
from unittest.mock import patch

from distributed import LocalCluster, wait

from dxgb.events import EventLog


def start_cluster(n_workers, **options):
    """Worker processes on loopback."""
    defaults = {
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "scheduler_port": 0,
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }
    return LocalCluster(n_workers=n_workers, **defaults | options)


@contextmanager
def recorded_events(on_event=None):
    """The events of every run in the block. `on_event` sees each as it happens, on the client's loop."""
    events, emit = [], EventLog.emit

    def record(log, event):
        events.append(event)
        emit(log, event)
        if on_event:
            on_event(event)

    with patch.object(EventLog, "emit", record):
        yield events


def of_kind(events, kind):
    return [event for event in events if isinstance(event, kind)]


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return result


def persist_on(client, worker, *collections):
    """Hold all partitions on one worker."""
    held = client.persist(list(collections), workers=[worker], allow_other_workers=False)
    wait(held)
    return held
