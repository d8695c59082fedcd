"""A scheduler and workers in processes of their own, which start cold and may freeze or die."""

import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import dask
import pytest
from distributed import Client

import dxgb
from dxgb.events import AttemptFailed, RoundFinished, Waiting
from tests.clusters import of_kind, recorded_events
from tests.faults import paced
from tests.samples import BINARY, assert_same_model, binary, oracle

FEATURES, LABELS = binary(600)
SLOW_DISK = """
import ctypes, sys, time

class SlowDisk:
    def find_spec(self, name, *_):
        if name == "xgboost":
            time.sleep(2)
            ctypes.PyDLL(None).sleep(4)  # with the GIL, as while a shared library loads

sys.meta_path.insert(0, SlowDisk())
"""


@contextmanager
def dask_cluster(folder, *options):
    """A client and the scheduler's process, with one worker that has no nanny. `options` are the worker's."""
    common = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    common += [f"--scheduler-file={(address := folder / 'scheduler.json')}"]
    with ExitStack() as stack:

        def start(*command):
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *command, *common], stderr=subprocess.DEVNULL
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port=0")
        start("worker", "--nthreads=1", "--no-nanny", f"--local-directory={folder}", *options)
        client = stack.enter_context(Client(scheduler_file=address))
        stack.callback(scheduler.kill)  # or closing the client would wait for a frozen one
        client.wait_for_workers(1, 60)
        yield client, scheduler


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "killed"])
def test_a_lost_scheduler_ends_the_run_with_the_rounds_so_far(tmp_path, number):
    def strike(event):
        if isinstance(event, RoundFinished) and event.round == 0:
            scheduler.send_signal(number)

    settings = {"dxgb.timeouts.scheduler": "3s", "distributed.comm.timeouts.connect": "3s"}
    with (
        dask.config.set(settings),
        dask_cluster(tmp_path) as (client, scheduler),
        recorded_events(strike) as events,
        pytest.raises(dxgb.ClusterError, match="scheduler") as caught,
    ):
        dxgb.train(client, BINARY, FEATURES, LABELS, num_boost_round=10**4, callbacks=[paced(0.1)])
    assert events[-1].time - of_kind(events, RoundFinished)[0].time < 20
    rounds = len(of_kind(events, RoundFinished))
    assert_same_model(caught.value.model, oracle(BINARY, FEATURES, LABELS, rounds), FEATURES)
    if number == signal.SIGSTOP:
        assert "the scheduler" in of_kind(events, Waiting)[-1].reason


def test_a_slow_first_import_costs_no_worker(tmp_path):
    (preload := tmp_path / "slow_disk.py").write_text(SLOW_DISK)
    with dask_cluster(tmp_path, f"--preload={preload}") as (client, _), recorded_events() as events:
        workers = client.nthreads()
        with dask.config.set({"dxgb.timeouts.silence": "1.5s", "dxgb.timeouts.workers": "60s"}):
            model = dxgb.train(client, BINARY, FEATURES, LABELS)
        assert client.nthreads() == workers
    assert not of_kind(events, AttemptFailed)
    assert_same_model(model, oracle(BINARY, FEATURES, LABELS), FEATURES)
