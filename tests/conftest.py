import os
import signal

import pytest
from distributed import Client
from hypothesis import settings

from tests.clusters import start_cluster

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the same tests on every machine
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore Ctrl-C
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
