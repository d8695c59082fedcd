"""Errors, interruptions and other users of the cluster. No worker is killed here."""

import asyncio
import errno
import os
import signal
import socket
import stat
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import patch

import dask.array
import numpy as np
import psutil
import pytest
import xgboost
from distributed import Client, Event, wait

import dxgb
from dxgb.collective import sockets
from dxgb.driver import attempt
from dxgb.events import AttemptFailed, AttemptStarted, RoundFinished, Waiting
from dxgb.protocol import calls
from dxgb.scheduler.tracker import Tracker
from tests.clusters import leftovers, of_kind, patched_on, recorded_events, start_cluster, wait_until
from tests.faults import AtRounds, paced, raise_at
from tests.samples import BINARY, assert_same_model, binary, chunked, oracle

FEATURES, LABELS = binary(600)


def expected():
    return oracle(BINARY, FEATURES, LABELS)


def train(client, params=BINARY, **options):
    return dxgb.train(client, params, *chunked(FEATURES, LABELS, parts=4), **{"n_workers": 3} | options)


@pytest.fixture(autouse=True)
def nothing_is_left(client):
    yield
    wait_until(lambda: not leftovers(client))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class BusinessError(Exception):
    pass


def fail_on_last_rank(predictions, matrix):
    if xgboost.collective.get_rank() == 2:
        raise BusinessError("no margin for this client")
    return predictions, predictions * 0 + 1


def fail(predictions, matrix):
    raise BusinessError("no margin for this client")


@pytest.mark.parametrize(
    ("options", "frame", "rank"),
    [
        ({"obj": fail_on_last_rank}, "fail_on_last_rank", 2),
        ({"custom_metric": fail, "eval_set": [(FEATURES, LABELS)]}, "fail", 0),
        ({"callbacks": [raise_at(3, BusinessError("no margin"), rank=1)]}, "action", 1),
    ],
    ids=["objective", "metric", "callback"],
)
def test_one_ranks_exception_arrives_as_itself_and_is_not_retried(client, options, frame, rank):
    with recorded_events() as events, pytest.raises(BusinessError, match="no margin") as caught:
        train(client, **options)
    (started,) = of_kind(events, AttemptStarted)
    assert caught.value.__notes__ == [f"Raised on worker {started.ranks[rank].address}, rank {rank}."]
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == frame


def test_xgboosts_own_error_and_one_that_cannot_be_pickled(client):
    with recorded_events() as events, pytest.raises(xgboost.core.XGBoostError, match="Unknown objective"):
        train(client, {"objective": "binary:logical"})
    assert not of_kind(events, AttemptFailed)

    def unpicklable(_):
        raise BusinessError("locked out", threading.Lock())

    with pytest.raises(RuntimeError, match=r"BusinessError.*locked out"):
        train(client, callbacks=[AtRounds([1], unpicklable)])


def test_an_exception_that_cannot_be_printed_is_no_success(client):
    def unprintable(_):
        raise type("UnprintableError", (Exception,), {"__str__": lambda _: 1 / 0})

    with pytest.raises(RuntimeError, match="UnprintableError"):
        train(client, callbacks=[AtRounds([1], unprintable)])


def test_a_dataset_whose_files_have_grown_is_dealt_out_anew_for_a_new_client(cluster, tmp_path):
    def read(number):
        return np.array_split(np.load(tmp_path / "rows.npy"), 2)[number]

    parts = [dask.array.from_delayed(dask.delayed(read)(n), (np.nan, 1), np.float32) for n in range(2)]
    rows = dask.array.concatenate(parts, allow_unknown_chunksizes=True)
    with dxgb.Dataset(rows, rows[:, 0]) as data:
        for count in (100, 200):
            np.save(tmp_path / "rows.npy", values := np.arange(count, dtype=np.float32)[:, None])
            with Client(cluster) as client:
                model = dxgb.train(client, {}, data, n_workers=2)
            assert_same_model(model, oracle({}, values, values[:, 0]), values)


@pytest.mark.parametrize(
    "error", [SystemExit(3), KeyboardInterrupt(), StopIteration(), asyncio.CancelledError()]
)
def test_an_exit_in_a_callback_reaches_the_caller_and_spares_the_client(client, error):
    with pytest.raises(type(error)):
        train(client, callbacks=[raise_at(1, error, rank=1)])
    assert_same_model(train(client), expected(), FEATURES)


def test_xgboosts_global_configuration_holds_on_the_ranks(client):
    def reveal(*_):
        raise BusinessError(xgboost.get_config())

    for hook in ({"obj": reveal}, {"custom_metric": reveal, "eval_set": [(FEATURES, LABELS)]}):
        with xgboost.config_context(verbosity=0, use_rmm=True), pytest.raises(BusinessError) as caught:
            train(client, **hook)
        assert caught.value.args[0].items() >= {"verbosity": 0, "use_rmm": True}.items()


def test_a_task_that_fails_by_itself_is_not_taken_for_lost_partitions(client, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(attempt, "deliver", full)
    with recorded_events() as events, pytest.raises(dxgb.ClusterError, match="No space left"):
        train(client)
    assert not of_kind(events, AttemptFailed)


def test_sockets_that_others_open_while_a_rank_joins_are_left_alone(client):
    def open_sockets_during_the_next_join(dask_worker):
        init = xgboost.collective.init

        def crowded(**arguments):
            xgboost.collective.init = init
            listener = socket.create_server(("127.0.0.1", 0))
            near = socket.create_connection(listener.getsockname())
            dask_worker.strangers = listener, near, listener.accept()[0]
            for each in dask_worker.strangers:
                each.set_inheritable(True)  # as a native library leaves them
            init(**arguments)

        xgboost.collective.init = crowded

    def use_them(dask_worker):
        listener, near, far = dask_worker.__dict__.pop("strangers")
        with listener, near, far, socket.create_connection(listener.getsockname()):
            near.sendall(b"intact")
            return far.recv(6), near.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)

    client.run(open_sockets_during_the_next_join)
    with pytest.raises(BusinessError):
        train(client, obj=fail, n_workers=4)
    assert set(client.run(use_them).values()) == {(b"intact", 0)}


def test_ranks_meet_and_part_with_only_what_macos_offers(client):
    """There a socket's inode is 0, SO_ACCEPTCONN is refused, and a connection cannot be reset as on Linux."""

    def without_inodes(fstat):
        def status(descriptor):
            found = fstat(descriptor)
            return os.stat_result((found[0], 0, *found[2:])) if stat.S_ISSOCK(found.st_mode) else found

        return status

    imitations = [
        (os, "fstat", without_inodes),
        (socket, "SO_ACCEPTCONN", lambda _: 0xFFFF),
        (sockets, "_IS_LINUX", lambda _: False),
    ]
    with ExitStack() as stack:
        for owner, name, wrap in imitations:
            stack.enter_context(patched_on(client, None, owner, name, wrap))
            stack.enter_context(
                patch.object(owner, name, wrap(getattr(owner, name)))
            )  # the scheduler is here
        with pytest.raises(BusinessError):
            train(client, obj=fail_on_last_rank)
        with dask.config.set({"dxgb.tracker.port": free_port()}):
            assert_same_model(train(client), expected(), FEATURES)
        assert_same_model(train(client), expected(), FEATURES)
        wait_until(lambda: not leftovers(client))


def test_ctrl_c_frees_the_workers(client):
    def interrupt(event):
        if isinstance(event, RoundFinished) and event.round == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with recorded_events(interrupt), pytest.raises(KeyboardInterrupt):
        train(client, num_boost_round=10**6, callbacks=[paced(0.05)])
    assert not any(kind.startswith(("threads", "runs", "kept")) for kind in leftovers(client))
    assert_same_model(train(client), expected(), FEATURES)


def test_a_killed_client_blocks_nobody(client, tmp_path):
    script = (
        "import sys, pathlib, distributed, dxgb\n"
        "from tests.faults import AtRounds\n"
        "from tests.samples import signal\n"
        "started = AtRounds([1], lambda _, path=sys.argv[2]: pathlib.Path(path).touch(), pause=0.05)\n"
        "client = distributed.Client(sys.argv[1])\n"
        "dxgb.train(client, {}, dxgb.Dataset(*signal()), num_boost_round=10**6, "
        "callbacks=[started], n_workers=4)\n"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, client.scheduler.address, tmp_path / "started"]
    ) as process:
        try:
            wait_until((tmp_path / "started").exists, 60)
        finally:
            process.kill()
    assert_same_model(train(client), expected(), FEATURES)


def test_concurrent_trainings_from_threads_clients_and_tasks(cluster, client):
    def in_task(features, labels):
        return dxgb.train(None, BINARY, features, labels, n_workers=4, verbose_eval=False)

    tasks = [client.submit(in_task, FEATURES, LABELS, pure=False) for _ in range(4)]
    with Client(cluster, set_as_default=False) as other, ThreadPoolExecutor(4) as threads:
        calls = [threads.submit(train, who, n_workers=count) for who in (client, other) for count in (2, 4)]
        models = [call.result() for call in calls] + client.gather(tasks)
    for model in models:
        assert_same_model(model, expected(), FEATURES)


def test_a_busy_worker_delays_the_start_and_is_named(client):
    worker, free = next(iter(client.nthreads())), Event()
    with dxgb.Dataset(*chunked(FEATURES, LABELS)) as data:
        dxgb.train(client, BINARY, data, num_boost_round=1)
        blocker = client.submit(free.wait, workers=[worker])
        wait_until(lambda: client.run(lambda dask_worker: dask_worker.state.executing_count)[worker])
        with dask.config.set({"dxgb.timeouts.start": "2s"}), pytest.raises(dxgb.ClusterError, match=worker):
            dxgb.train(client, BINARY, data, n_workers=4)

        def release(event):
            if isinstance(event, Waiting) and worker in event.reason:
                threading.Thread(target=free.set).start()

        with recorded_events(release):
            assert_same_model(dxgb.train(client, BINARY, data, n_workers=4), expected(), FEATURES)
    wait(blocker)


def test_a_scheduler_that_has_forgotten_dxgb_as_after_a_restart_is_set_up_again(cluster, client):
    train(client)
    del cluster.scheduler.handlers[calls.NAME], cluster.scheduler.plugins[calls.NAME]
    assert_same_model(train(client), expected(), FEATURES)


def test_workers_that_are_all_paused_are_named_and_not_waited_for_without_end(client):
    def pause_above(share, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = share

    client.run(pause_above, 0.001)
    try:
        wait_until(lambda: not client.cluster.scheduler.running)
        with (
            dask.config.set({"dxgb.timeouts.workers": "1s"}),
            recorded_events() as events,
            pytest.raises(dxgb.ClusterError, match="paused every worker"),
        ):
            dxgb.train(client, {}, features := dask.array.ones((100, 2)), features[:, 0])
        assert "has paused" in of_kind(events, Waiting)[0].reason
    finally:
        client.run(pause_above, 0.8)
        wait_until(lambda: len(client.cluster.scheduler.running) == 4)


def test_too_few_workers_and_another_version(client, monkeypatch):
    with (
        dask.config.set({"dxgb.timeouts.workers": "0.3s"}),
        pytest.raises(dxgb.ClusterError, match="needs 5 workers"),
    ):
        train(client, n_workers=5)
    monkeypatch.setattr(xgboost, "__version__", "9.9.9")
    with pytest.raises(dxgb.ClusterError, match=r"Worker tcp://\S+ has XGBoost 3\.\S+ \(here 9.9.9\)"):
        train(client)


def test_an_unreachable_tracker_and_a_taken_port(client):
    # The tracker cannot bind an address that ends in .255 of the loopback network, so nothing listens there.
    with (
        dask.config.set({"dxgb.tracker.host": "127.255.255.255"}),
        pytest.raises(dxgb.ClusterError, match="cannot reach"),
    ):
        train(client)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with (
            dask.config.set({"dxgb.tracker.port": port}),
            pytest.raises(dxgb.ClusterError, match=f"port {port}"),
        ):
            train(client)
        with (
            dask.config.set({"dxgb.worker-port": f"{port}:{port + 2}"}),
            pytest.raises(dxgb.ClusterError, match="worker-port"),
        ):
            train(client)


def test_chosen_ports_are_used(client, tmp_path):
    port, first = free_port(), 23400

    def note_ports(_):
        ports = [c.laddr.port for c in psutil.Process().net_connections() if c.status == "ESTABLISHED"]
        socket.create_connection(("127.0.0.1", port)).close()
        (tmp_path / "ports").write_text(" ".join(map(str, ports)))

    worker_ports = f"{first}:{first + 29}"
    with dask.config.set(
        {"dxgb.tracker": {"host": "localhost", "port": port}, "dxgb.worker-port": worker_ports}
    ):
        for _ in range(2):
            assert_same_model(
                train(client, callbacks=[AtRounds([1], note_ports, rank=2)]), expected(), FEATURES
            )
    used = map(int, (tmp_path / "ports").read_text().split())
    assert any(first <= each < first + 30 for each in used)


@pytest.mark.parametrize("moment", ["before the ranks", "while boosting"])
def test_a_stray_connection_to_the_tracker_does_not_hang_the_run(client, monkeypatch, moment):
    strays, start = [], Tracker.start

    def start_with_a_stray(tracker, ranks):
        start(tracker, ranks)
        if not strays:
            strays.append(
                socket.create_connection(("127.0.0.1", port)) if moment == "before the ranks" else None
            )

    def connect(event):
        if isinstance(event, RoundFinished) and strays == [None]:
            strays[0] = socket.create_connection(("127.0.0.1", port))

    monkeypatch.setattr(Tracker, "start", start_with_a_stray)
    settings = {"dxgb.tracker.port": (port := free_port()), "dxgb.timeouts.connect": "2s"}
    with dask.config.set(settings), recorded_events(connect):
        model = train(client, callbacks=[paced(0.15)])
    strays[0].close()
    assert_same_model(model, expected(), FEATURES)


def test_an_adaptive_cluster_starts_from_nothing_and_keeps_the_ranks():
    with start_cluster(0) as cluster, Client(cluster) as client, recorded_events() as events:
        adaptive = cluster.adapt(minimum=0, maximum=2, interval="100ms", wait_count=10)
        model = dxgb.train(client, BINARY, FEATURES, LABELS, callbacks=[paced(0.3)], n_workers=2)
        adaptive.stop()
    assert [len(event.ranks) for event in of_kind(events, AttemptStarted)] == [2]
    assert_same_model(model, expected(), FEATURES)


def test_many_runs_leave_no_descriptor_or_thread(client):
    def counts():
        return psutil.Process().num_fds(), psutil.Process().num_threads()

    def some_runs():
        for _ in range(5):
            train(client, num_boost_round=1, n_workers=4)
            with pytest.raises(BusinessError):
                train(client, obj=fail, n_workers=4)
        wait_until(lambda: not leftovers(client))
        return [sum(kind) for kind in zip(*client.run(counts).values(), counts(), strict=True)]

    before, after = some_runs(), some_runs()
    # Dask's pools of connections and threads still grow a little; a leak would add 4 with each of 10 runs.
    assert after[0] - before[0] < 20
    assert after[1] - before[1] < 10
