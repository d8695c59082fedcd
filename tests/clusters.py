import logging
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import dask
from distributed import LocalCluster, wait

from dxgb.collective import sockets
from dxgb.events import EventLog
from dxgb.protocol import calls

# A LocalCluster closes a nanny for good if its worker is absent 15 s after a death, as it is after another.
dask.config.set({"distributed.deploy.lost-worker-timeout": "1 day"})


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


_patches = []


@contextmanager
def patched_on(client, workers, owner, name, wrap):
    """Within the block, `owner.name` is `wrap(owner.name)` on these workers, or on all if they are None."""
    client.run(_start_patch, owner, name, wrap, workers=workers)
    try:
        yield
    finally:
        client.run(_stop_patch, workers=workers)


def _start_patch(owner, name, wrap):
    _patches.append(patch.object(owner, name, wrap(getattr(owner, name))))
    _patches[-1].start()


def _stop_patch():
    _patches.pop().stop()


def persist_on(client, worker, *collections):
    """Hold all partitions on one worker."""
    held = client.persist(list(collections), workers=[worker], allow_other_workers=False)
    wait(held)
    return held


def plugin_of(server):
    """dxgb's plugin in a scheduler or a worker, or None."""
    return server.plugins.get(calls.NAME)


def leftovers(client):
    """What dxgb has left in the scheduler and on the workers, by kind."""
    found = client.run_on_scheduler(_in_scheduler)
    for address, kinds in client.run(_on_worker, on_error="ignore").items():
        found |= {f"{kind} on {address}": things for kind, things in kinds.items()}
    return {kind: things for kind, things in found.items() if things}


def _in_scheduler(dask_scheduler):
    plugin = plugin_of(dask_scheduler)
    return {
        "runs": plugin and plugin.leases.runs(),
        "tasks": [key for key in dask_scheduler.tasks if "dxgb" in str(key)],
        "sockets": sockets.all_ends(),
    }


def _on_worker(dask_worker):
    plugin = plugin_of(dask_worker)
    return {
        "kept": plugin and plugin.inventory(),
        "threads": [thread.name for thread in threading.enumerate() if "dxgb" in thread.name],
        "running": [str(task.key) for task in dask_worker.state.all_running_tasks],
        "sockets": sockets.all_ends(),
        "files": [path.name for path in Path(dask_worker.local_directory).glob("dxgb-*")],
    }
