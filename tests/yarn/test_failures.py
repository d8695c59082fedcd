"""Each failure ends with a message that names its cause. The fixture checks that nothing is left running."""

import re
import shutil
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

from tests.yarn.conftest import ON_HADOOP, SLEEPER, running, status_at_the_end, submit
from tests.yarn.minicluster.settings import write_site

pytestmark = ON_HADOOP


def failure(yarn, *options, script="pass", env=None, **request):
    Path("job.py").write_text(script)
    done = yarn.run(*submit(*options, "job.py", **request), env=env)
    assert done.returncode == 1, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_worker_over_its_memory_limit(yarn):
    script = """
import distributed, time
def hog():
    held = b"x" * 1_100_000_000
    time.sleep(60)
distributed.get_client().submit(hog).result()
"""
    said = failure(yarn, "--worker-memory", "1GiB", script=script)
    assert "worker_0 went over its memory limit. Raise the workers' memory" in said
    assert "of 1 GB physical memory used" in said


def test_a_worker_over_its_limit_of_virtual_memory(yarn):
    script = """
import distributed, mmap, time
def reserve():
    untouched = mmap.mmap(-1, 5 * 2**30, prot=mmap.PROT_READ)
    time.sleep(60)
distributed.get_client().submit(reserve).result()
"""
    said = failure(yarn, script=script)
    assert "worker_0 went over its limit of virtual memory" in said
    assert "yarn.nodemanager.vmem-pmem-ratio" in said
    assert "of 4.2 GB virtual memory used" in said


def test_a_driver_over_its_limit_of_virtual_memory(yarn):
    script = "import mmap, time; untouched = mmap.mmap(-1, 5 * 2**30, prot=mmap.PROT_READ); time.sleep(60)"
    said = failure(yarn, script=script)
    assert "raise the driver's memory" in said
    assert "yarn.nodemanager.vmem-pmem-ratio" in said


def test_a_driver_over_its_memory_limit(yarn):
    script = "import time; held = b'x' * 2_000_000_000; time.sleep(60)"
    said = failure(yarn, script=script)
    assert "went over its memory limit: raise the driver's memory" in said


def test_a_queue_that_never_starts_the_application(yarn):
    Path("sleeper.py").write_text(SLEEPER)
    with running(yarn, submit("--queue", "small", "sleeper.py")) as first:
        assert first.stdout.readline() == "started\n"
        said = failure(yarn, "--queue", "small", env={"DASK_DXGB__TIMEOUTS__WORKERS": "3s"})
        first.terminate()
        first.communicate()
    assert re.search(r"yet to start in the queue 'root.small'\. .*Queue's AM resource limit exceeded", said)


def test_containers_above_the_queues_maximum(yarn):
    said = failure(yarn, "--queue", "small", "--driver-memory", "3GiB")
    assert re.search(r"(?s)Could not submit the application: .*allowed allocation=<memory:2048", said)
    said = failure(yarn, "--queue", "small", "--worker-memory", "3GiB")
    assert re.search(r"(?s)YARN refused the request for workers.*allowed allocation=<memory:2048", said)


def test_a_queue_with_room_for_only_some_workers_never_starts_the_job(yarn):
    Path("job.py").touch()
    command = submit("--detach", "--queue", "small", "job.py", workers=3)
    application = yarn.run(*command, env={"DASK_DXGB__TIMEOUTS__WORKERS": "10s"}).stdout.strip()
    assert "YARN has granted 1 of 3 workers" in status_at_the_end(yarn, application)


def test_an_environment_without_dxgb(yarn):
    venv.create("empty", symlinks=True)
    with tarfile.open("empty.tgz", "w:gz") as archive:
        archive.add("empty", arcname=".")
    said = failure(yarn, environment="empty.tgz")
    assert "dxgb could not run in the environment" in said
    assert "No module named 'dxgb'" in said


def test_a_damaged_archive(yarn):
    Path("damaged.tar.gz").write_text("not an archive")
    assert "could not fetch or unpack the environment" in failure(yarn, environment="damaged.tar.gz")


def test_an_environment_that_fails_only_on_the_workers(yarn, tmp_path):
    Path("python").write_text(
        f'#!/bin/sh\ncase $2 in *worker) echo "libgomp is missing"; exit 1;; esac\nexec {sys.executable} "$@"'
    )
    Path("python").chmod(0o755)
    said = failure(yarn, environment=f"python://{tmp_path}/python")
    assert "workers in a row failed to start" in said
    assert "libgomp is missing" in said


def test_a_resource_manager_that_does_not_answer(yarn, tmp_path):
    """This also fails if skein's private `_call`, which carries the deadline, changes."""
    shutil.copytree(yarn.root / "conf", "conf")
    Path("bin").mkdir()
    shutil.copy(yarn.root / "bin/yarn", "bin")
    Path("bin/yarn").write_text(Path("bin/yarn").read_text().replace(f"{yarn.root}/conf", f"{tmp_path}/conf"))
    listen = "import socket; s = socket.create_server(('127.0.0.1', 0)); print(s.getsockname()[1]); input()"
    with yarn.start(sys.executable, "-uc", listen, stdin=subprocess.PIPE) as silent:
        address = f"127.0.0.1:{silent.stdout.readline().strip()}"
        write_site(Path("conf/yarn-site.xml"), {"yarn.resourcemanager.address": address})
        env = {"PATH": f"{tmp_path}/bin:{yarn.env['PATH']}", "DASK_DXGB__TIMEOUTS__SILENCE": "3s"}
        said = failure(yarn, env=env)
        silent.communicate("\n")
    assert "the ResourceManager did not answer within 3 s" in said
