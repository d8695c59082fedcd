"""The job's own process: a user's script or a dxgb command, with a client of the cluster current."""

import runpy
import sys

import dask
from distributed import Client

from dxgb.io.hdfs import register_hdfs
from dxgb.yarn import container


def run(job: list[str]) -> None:
    if job[0].endswith(".py"):
        sys.argv = job
        runpy.run_path(job[0], run_name="__main__")
    else:
        sys.argv = ["dxgb", *job]
        runpy.run_module("dxgb", run_name="__main__")


if __name__ == "__main__":
    container.use_application_credentials()
    register_hdfs()
    dask.config.set(scheduler_address=sys.argv[1])  # so that a script's own Client() finds it too
    with Client():
        run(container.take_plan().job or [])
