import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import dask
import numpy as np
import pytest
import xgboost
from click.testing import CliRunner
from distributed import Client, Event

import dxgb
from dxgb.cli.doctor import doctor as command
from dxgb.doctor import checks as doctor
from dxgb.doctor import examination
from dxgb.doctor.checks import Facts, Level
from dxgb.protocol.workers import WorkerInfo
from dxgb.scratch import Freed
from tests.clusters import start_cluster

GIB = 2**30
WORKER = WorkerInfo("tcp://a:1", "a", threads=2, memory_limit=4 * GIB)
FACTS = Facts({}, 4, 4, memory_used=GIB, machine_memory=8 * GIB, free_disk=9 * GIB, stale=Freed())


def examine(client):
    """The checks by subject, with the worst of each."""
    checks = sorted(examination.examine(client), key=lambda check: list(Level).index(check.level))
    assert all(check.remedy for check in checks if check.level is not Level.OK)
    return {check.subject: check for check in checks}


def problems(checks):
    return [subject for subject, check in checks.items() if check.level is Level.PROBLEM]


def addresses(client):
    return sorted(client.nthreads())


@contextmanager
def changed_on(client, address, module, name, value):
    def swap(value):
        owner = __import__(module, fromlist=[name])
        old = getattr(owner, name)
        setattr(owner, name, value)
        return old

    old = client.run(swap, value, workers=[address])[address]
    try:
        yield
    finally:
        client.run(swap, old, workers=[address])


def test_a_sound_cluster_passes_with_a_real_allreduce(client):
    result = CliRunner().invoke(command, ["--scheduler", client.scheduler.address])
    assert result.exit_code == 0, result.output
    assert "Works among 4 workers" in result.output
    assert f"XGBoost {xgboost.__version__}" in result.output


def test_a_worker_with_another_xgboost_is_named_and_left_out(client):
    odd = addresses(client)[1]
    with changed_on(client, odd, "xgboost", "__version__", "1.7.0"):
        result = CliRunner().invoke(command, ["--scheduler", client.scheduler.address])
    assert result.exit_code == 1
    assert f"1.7.0 on {odd}" in result.output and "Install the same XGBoost" in result.output
    assert "Works among 3 workers" in result.output


def test_a_worker_that_cannot_load_dxgb_is_named(client):
    odd = addresses(client)[0]
    with changed_on(client, odd, "dxgb.doctor.examination", "_facts", None):
        checks = examine(client)
    assert problems(checks) == ["workers"]
    assert checks["workers"].text.startswith(f"{odd} could not run dxgb")


def test_workers_with_no_free_thread_are_checked_all_the_same(client):
    started, release = [Event() for _ in range(4)], Event()

    def occupy(started):
        started.set()
        release.wait()

    tasks = [
        client.submit(occupy, event, workers=[a]) for event, a in zip(started, addresses(client), strict=True)
    ]
    try:
        assert all(event.wait(30) for event in started)
        checks = examine(client)
    finally:
        release.set()
        client.gather(tasks)
    assert checks["workers"].text.startswith("Other tasks are running")
    assert "Works among 4 workers" in checks["allreduce"].text


def test_a_training_is_not_disturbed(client, tmp_path):
    class Pause(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            (tmp_path / "training").touch()
            while not (tmp_path / "examined").exists():
                time.sleep(0.01)

    rows = np.random.default_rng(0).random((200, 2))
    options = {"n_workers": 2, "callbacks": [Pause()], "verbose_eval": False}
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(dxgb.train, client, {}, rows, rows[:, 0], **options)
        try:
            while not (tmp_path / "training").exists() and not training.done():
                time.sleep(0.01)
            checks = examine(client)
        finally:
            (tmp_path / "examined").touch()
        assert training.result().num_boosted_rounds() == 10
    assert checks["workers"].text.startswith("A training is using")
    assert "Works among 2 workers" in checks["allreduce"].text


def test_a_taken_tracker_port_is_a_problem(client):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with dask.config.set({"dxgb.tracker.port": port}):
            checks = examine(client)
    assert problems(checks) == ["allreduce"]
    assert str(port) in checks["allreduce"].text and "dxgb.tracker.port" in checks["allreduce"].remedy


def test_a_rank_that_never_joins_hangs_nobody(client):
    with (
        changed_on(client, addresses(client)[2], "dxgb.doctor.exchange", "Membership", object),
        dask.config.set({"dxgb.timeouts.connect": 1}),
    ):
        checks = examine(client)
    assert problems(checks) == ["allreduce"]
    assert "did not finish within 1 s" in checks["allreduce"].text
    assert "Works among 4 workers" in examine(client)["allreduce"].text


def test_a_frozen_worker_and_a_stale_folder_are_reported_and_left_alone(tmp_path):
    with start_cluster(2, local_directory=tmp_path) as cluster, Client(cluster) as client:
        frozen, pid = min(client.run(os.getpid).items())
        own = Path(client.run(lambda dask_worker: dask_worker.local_directory)[frozen])
        (stale := own.with_name("worker-abcd1234")).mkdir()
        (stale / "spilled").write_bytes(b"x" * 2048)
        stale.with_suffix(".dirlock").touch()
        os.kill(pid, signal.SIGSTOP)
        try:
            with dask.config.set({"dxgb.timeouts.silence": 0.1}):
                checks = examine(client)
            assert frozen in cluster.scheduler.workers
        finally:
            os.kill(pid, signal.SIGCONT)
        assert stale.exists()
    assert problems(checks) == ["workers"]
    assert checks["workers"].text == f"{frozen} did not answer."
    assert checks["allreduce"].level is Level.OK
    assert checks["scratch"].level is Level.WARNING


def test_a_cluster_without_workers_is_a_problem():
    with start_cluster(0) as cluster, Client(cluster) as client:
        assert problems(examine(client)) == ["workers"]


@pytest.mark.parametrize(
    ("worker", "facts", "level", "text"),
    [
        ({}, {}, None, ""),
        ({"threads": 1}, {}, Level.WARNING, "from 1 to 2 threads"),
        ({}, {"usable_cores": 1}, Level.WARNING, "more threads than cores for tcp://a:2."),
        ({}, {"machine_cores": 3}, Level.WARNING, "more threads than cores"),
        ({"paused": True}, {"memory_used": 4 * GIB}, Level.PROBLEM, "paused tcp://a:2"),
        ({}, {"memory_used": 3 * GIB}, Level.WARNING, "already in use on tcp://a:2"),
        ({"memory_limit": 5 * GIB}, {}, Level.WARNING, "more than there is on a."),
        ({"memory_limit": 0}, {}, Level.WARNING, "no limit on tcp://a:2"),
        ({}, {"free_disk": 2**20}, Level.WARNING, "1.00 MiB of scratch space on tcp://a:2"),
    ],
)
def test_threads_memory_and_disk(worker, facts, level, text):
    workers = [WORKER, replace(WORKER, address="tcp://a:2", **worker)]
    known = {"tcp://a:1": FACTS, "tcp://a:2": replace(FACTS, **facts)}
    checks = [
        *doctor.check_threads(workers, known),
        *doctor.check_memory(workers, known),
        doctor.check_disk(known),
    ]
    findings = [check for check in checks if check.level is not Level.OK]
    assert [check.level for check in findings] == ([level] if level else [])
    assert all(text in check.text and check.remedy for check in findings)


def test_only_some_versions_must_match():
    ours = {"XGBoost": "3", "pandas": "2"}
    checks = doctor.check_versions(
        ours, {"the scheduler": ours | {"pandas": "1"}, "a": ours | {"XGBoost": "1"}}
    )
    assert [(check.level, check.text) for check in checks] == [
        (Level.PROBLEM, "XGBoost is 3 here, and 1 on a."),
        (Level.WARNING, "pandas is 2 here, and 1 on the scheduler."),
    ]


def test_a_slow_network_is_a_warning():
    levels = [doctor.check_speed(4, *seconds).level for seconds in [(0.001, 0.01), (0.05, 0.01), (0.001, 1)]]
    assert levels == [Level.OK, Level.WARNING, Level.WARNING]


def test_the_package_gives_examine():
    from dxgb.doctor import examine

    assert examine is examination.examine
