"""A local cluster, and the time and memory of one call on it."""

import gc
import logging
import time
from contextlib import contextmanager
from pathlib import Path

from distributed import Client, LocalCluster


@contextmanager
def connect(scheduler=None, workers=2, **options):
    if scheduler:
        with Client(scheduler) as client:
            yield client
        return
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **local | options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def measure(client, call):
    """Its result, its seconds, and the workers' peak memory above where they began, in MiB (Linux only)."""
    gc.collect()
    before = sum(client.run(_reset_peak).values())
    began = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - began
    return result, seconds, (sum(client.run(_peak).values()) - before) / 1024


def _reset_peak():
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    return _peak()


def _peak():
    return next(
        int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )
