import logging

from distributed import LocalCluster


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
