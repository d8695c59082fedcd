import os
import signal

import dask
import pytest
from distributed import Client
from distributed.utils import get_mp_context
from hypothesis import settings

from tests.clusters import start_cluster

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the same tests on every machine
# Two test processes share the cores, and threads that spin would keep each other from them.
os.environ["OMP_WAIT_POLICY"] = "passive"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore Ctrl-C
# A worker that is forked with its imports done starts in a tenth of the time.
dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
get_mp_context().set_forkserver_preload(["dxgb.client", "tests.faults", "pytest"])
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cluster():
    """Four one-thread worker processes for the tests that kill none."""
    with start_cluster(4) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client
