"""Jobs on the minicluster, as a user runs them."""

import hashlib
import json
import re
import signal
from pathlib import Path

from dxgb.yarn.logs import find_log
from tests.yarn.conftest import ON_HADOOP, SLEEPER, running, status_at_the_end, submit, until

pytestmark = ON_HADOOP

AWKWARD = ["$(touch made)", "`id`", 'it\'s "so"', "{{HOME}} <LOG_DIR>", "two\nlines", "", "--workers", "é\\"]


def application_in(text):
    return re.search(r"application_\d+_\d+", text)[0]


def test_a_script_runs_as_it_would_here(yarn):
    Path("helper.py").write_text("def double(x): return 2 * x")
    Path("notes 12:00#1?.txt").write_text("old")
    Path("job.py").write_text("""
import hashlib, json, os, sys
from pathlib import Path
import distributed, helper
from dxgb.driver.connection import current_client

client = current_client(None)
workers = client.scheduler_info()["workers"].values()
Path("deep").mkdir()
Path("deep/big").write_bytes(big := os.urandom(20_000_000))
with open("notes 12:00#1?.txt", "a") as notes:
    notes.write(", new")
print(json.dumps({
    "arguments": sys.argv[1:],
    "variables": client.submit(lambda: [os.environ["ODD"], os.environ["CLASSPATH"]]).result(),
    "doubled": client.submit(helper.double, 4).result(),
    "sizes": [[w["nthreads"], w["memory_limit"]] for w in workers],
    "scratch": [w["local_directory"] for w in workers],
    "same scheduler": distributed.Client().scheduler.address == client.scheduler.address,
    "big": hashlib.sha256(big).hexdigest(),
}))
client.shutdown()
""")
    sizes = ["--worker-vcores", "2", "--worker-memory", "1GiB"]
    extras = ["--file", "helper.py", "--file", "notes 12:00#1?.txt", "--env", f"ODD={AWKWARD}"]
    done = yarn.run(*submit(*sizes, *extras, "--", "job.py", *AWKWARD, workers=2))

    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["arguments"] == AWKWARD
    assert seen["variables"][0] == str(AWKWARD)
    assert "hadoop-client-api" in seen["variables"][1]
    assert seen["doubled"] == 8
    assert seen["sizes"] == [[2, 2**30]] * 2
    assert len({re.search(r"/container_\w+/", folder)[0] for folder in seen["scratch"]}) == 2
    assert seen["same scheduler"]
    assert hashlib.sha256(Path("deep/big").read_bytes()).hexdigest() == seen["big"]
    assert Path("notes 12:00#1?.txt").read_text() == "old, new"
    assert done.stderr.count("fetched") == 2


def test_a_failing_script_gives_its_status_and_its_cause(yarn):
    Path("job.py").write_text("import sys; print('no rows for Tuesday', file=sys.stderr); sys.exit(3)")
    done = yarn.run(*submit("job.py"))
    assert done.returncode == 3
    assert "no rows for Tuesday" in done.stderr

    status = yarn.run("dxgb", "yarn", "status", application_in(done.stderr))
    assert status.returncode == 1
    assert status.stdout.startswith("FAILED\n")
    assert "exited with status 3.\nno rows for Tuesday" in status.stdout


def test_detach_status_kill_and_logs(yarn):
    Path("job.py").write_text(SLEEPER)
    done = yarn.run(*submit("--detach", "--queue", "small", "--tag", "nightly", "job.py"))
    application = done.stdout.strip()
    assert application == application_in(done.stdout)
    until(lambda: any(log.read_text() for log in yarn.root.glob(f"nodes/*/logs/{application}/*/job.stdout")))

    status = yarn.run("dxgb", "yarn", "status", application)
    assert status.returncode == 0
    facts = {"RUNNING", "queue: root.small", "tags: nightly", "containers: 2"}
    assert facts <= set(status.stdout.splitlines())
    live = yarn.run("dxgb", "yarn", "logs", application)
    assert find_log(live.stdout, None, "job.stdout").startswith("started\n"), live.stderr
    assert "Registered to" in find_log(live.stdout, None, "worker.log")

    assert "KILLED" in yarn.run("dxgb", "yarn", "kill", application).stdout
    until(lambda: not any(yarn.root.glob(f"nodes/*/logs/{application}")))  # they have gone to HDFS
    assert "LogContents:\nstarted\n" in yarn.run("dxgb", "yarn", "logs", application).stdout


def test_a_detached_script_whose_files_are_lost_does_not_succeed(yarn):
    Path("job.py").write_text("open('model.json', 'w').close()")
    application = yarn.run(*submit("--detach", "job.py")).stdout.strip()
    status = status_at_the_end(yarn, application)
    assert status.startswith("FAILED\n")
    assert "wrote 'model.json' inside its container" in status


def test_ctrl_c_kills_the_application(yarn):
    Path("job.py").write_text(SLEEPER)
    with running(yarn, submit("job.py")) as client:
        assert client.stdout.readline() == "started\n"
        assert yarn.containers()
        client.send_signal(signal.SIGINT)
        _, said = client.communicate()
    assert client.returncode == 130
    assert "Traceback" not in said
