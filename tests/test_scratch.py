import fcntl
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import dask
import pytest

import dxgb
from dxgb import scratch
from dxgb.scratch import Freed, default_places, sweep

MONTH = 30 * 24 * 3600


def leftover(root, name="worker-abcd1234", *, space="dask-scratch-space", lock=True, age=0):
    folder = root / space / name
    (folder / "storage").mkdir(parents=True)
    (folder / "storage" / "spilled").write_bytes(b"x" * 1000)
    if lock:
        folder.with_suffix(".dirlock").touch()
    for path in [*folder.rglob("*"), folder]:
        os.utime(path, (time.time() - age,) * 2)
    return folder


@contextmanager
def held(lock):
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def process(code, **options):
    command = [sys.executable, "-c", f"{code}\nprint(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as child:
        try:
            assert child.stdout.readline()
            yield child
        finally:
            child.kill()


@pytest.fixture
def only_these_processes(monkeypatch):
    """The machine's other processes, which may be of any age, are no part of a test."""
    processes = []
    monkeypatch.setattr(scratch.psutil, "process_iter", lambda: map(scratch.psutil.Process, processes))
    return processes


def test_a_folder_made_by_dask_stays_while_its_process_lives_and_goes_once_it_is_killed(tmp_path):
    space = tmp_path / "dask-scratch-space"
    code = (
        f"import distributed.diskutils as d; f = d.WorkSpace({str(space)!r}).new_work_dir(prefix='worker-')"
    )
    with process(code) as child:
        assert not sweep([tmp_path])
        child.send_signal(signal.SIGSTOP)
        assert not sweep([tmp_path])
        child.kill()
        child.wait()
        assert sweep([tmp_path]).folders == 1
    assert not list(space.glob("worker-*"))


def test_live_workers_sweep_around_themselves_and_keep_their_own_folders(client):
    def sweep_with_locks_that_look_free(dask_worker):
        from unittest import mock

        folder = scratch.Path(dask_worker.local_directory)
        assert folder.parent in default_places(str(folder))
        with mock.patch.object(scratch.fcntl, "flock"):
            return scratch._clean(folder.resolve(), dry_run=True), folder.exists()

    assert set(client.run(sweep_with_locks_that_look_free).values()) == {(Freed(), True)}


def test_every_kind_of_space_is_cleaned_and_counted_once(tmp_path):
    spaces = ["dask-worker-space", "dask-scratch-space-1000", "dask-worker-space/dask-scratch-space"]
    folders = [leftover(tmp_path, space=space) for space in spaces]
    places = [tmp_path, tmp_path / "dask-worker-space", tmp_path / "missing"]

    assert str(sweep(places, dry_run=True)) == "Would remove 3 stale Dask scratch folders (2.93 kiB)."
    assert all(folder.exists() and folder.with_suffix(".dirlock").exists() for folder in folders)
    assert sweep(places) == Freed(3, 3000)
    assert not list(tmp_path.rglob("worker-*"))


def test_by_default_the_working_and_temporary_directories_are_cleaned(tmp_path, monkeypatch):
    leftover(tmp_path / "here")
    leftover(tmp_path / "temporary")
    monkeypatch.chdir(tmp_path / "here")
    with dask.config.set({"temporary-directory": str(tmp_path / "temporary")}):
        assert dxgb.clean_worker_space().folders == 2
    with pytest.raises(dxgb.InputError, match="nowhere is not a folder"):
        dxgb.clean_worker_space("nowhere")


def test_only_dasks_folders_are_touched(tmp_path):
    kept = [
        leftover(tmp_path, space="results"),
        leftover(tmp_path, "notes", lock=False, age=MONTH),
        tmp_path / "dask-scratch-space" / "worker-settings",
    ]
    kept[-1].mkdir(mode=0o755)
    os.utime(kept[-1], (0, 0))
    for name in [".dirlock", "..dirlock", "...dirlock"]:
        (tmp_path / "dask-scratch-space" / name).touch()
    assert not sweep([tmp_path, tmp_path / "results"], lockless=True)
    assert all(path.exists() for path in kept)


def test_links_are_never_followed(tmp_path):
    precious = leftover(tmp_path / "elsewhere")
    (leftover(tmp_path) / "link").symlink_to(precious)
    space = tmp_path / "dask-scratch-space"
    (tmp_path / "dask-worker-space").symlink_to(precious.parent)
    (space / "worker-linked00").symlink_to(precious)
    (space / "worker-linked00.dirlock").touch()
    leftover(tmp_path, "worker-badlock0", lock=False).with_suffix(".dirlock").symlink_to(tmp_path / "new")
    os.mkfifo(space / "worker-pipe0000.dirlock")

    assert dxgb.clean_worker_space(tmp_path) == Freed(1, 1000)
    assert (precious / "storage" / "spilled").exists()
    assert (space / "worker-badlock0").exists()
    assert not (tmp_path / "new").exists()


def test_another_users_folders_stay(tmp_path, monkeypatch):
    leftover(tmp_path)
    leftover(tmp_path, "worker-nolock00", lock=False, age=MONTH)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert not dxgb.clean_worker_space(tmp_path)


def test_a_held_global_lock_spares_only_a_worker_that_may_be_starting(tmp_path):
    dead = leftover(tmp_path)
    starting = dead.with_name("worker-starting")
    starting.mkdir()
    starting.with_suffix(".dirlock").touch()
    with held(dead.with_name("global.lock")):
        assert sweep([tmp_path]).folders == 1
    assert starting.exists()
    assert sweep([tmp_path]).folders == 1


def test_a_folder_without_a_lock_must_be_quiet(tmp_path, only_these_processes):
    young = leftover(tmp_path, "worker-young000", lock=False)
    written = leftover(tmp_path, "worker-written0", lock=False, age=MONTH)
    (written / "storage" / "spilled").touch()
    old = leftover(tmp_path, "worker-old00000", lock=False, age=MONTH)
    with dask.config.set({"distributed.worker.use-file-locking": False}):
        assert not dxgb.clean_worker_space(tmp_path)
    assert not sweep([tmp_path])  # unasked: its worker may live in another container
    assert dxgb.clean_worker_space(tmp_path).folders == 1
    assert [young.exists(), written.exists(), old.exists()] == [True, True, False]


def test_a_folder_without_a_lock_stays_while_a_process_uses_it(tmp_path, only_these_processes):
    folder = leftover(tmp_path, lock=False, age=MONTH)
    with process(f"file = open({str(folder / 'storage' / 'spilled')!r})") as child:
        only_these_processes.append(child.pid)
        assert not dxgb.clean_worker_space(tmp_path)


def test_a_folder_without_a_lock_stays_while_its_maker_may_live(tmp_path, only_these_processes, monkeypatch):
    monkeypatch.setattr(scratch, "_QUIET_SECONDS", -1)
    with process("") as child:
        only_these_processes.append(child.pid)
        leftover(tmp_path, lock=False)
        assert not dxgb.clean_worker_space(tmp_path)
    only_these_processes.clear()
    assert dxgb.clean_worker_space(tmp_path)


@pytest.mark.parametrize(
    ("kind", "options", "removed"),
    [
        ("nfs4", "rw,local_lock=none", 1),
        ("nfs", "rw,nolock,local_lock=all", 0),
        ("lustre", "rw,flock", 1),
        ("lustre", "rw,localflock", 0),
        ("fuse.sshfs", "rw", 0),
    ],
)
def test_a_shared_disk_needs_locks_that_span_hosts_and_a_quiet_day(
    tmp_path, monkeypatch, kind, options, removed
):
    monkeypatch.setattr(scratch, "_disk", lambda folder: (kind, options.split(",")))
    leftover(tmp_path, age=MONTH)
    kept = [
        leftover(tmp_path, "worker-young000"),
        leftover(tmp_path, "worker-nolock00", lock=False, age=MONTH),
    ]
    assert dxgb.clean_worker_space(tmp_path).folders == removed
    assert all(folder.exists() for folder in kept)


def test_freed_adds_up_and_travels():
    total = pickle.loads(pickle.dumps(sum([Freed(1, 2**20), Freed()], Freed())))
    assert str(total) == "Removed 1 stale Dask scratch folder (1.00 MiB)."
    assert not Freed()
