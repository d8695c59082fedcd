"""Training on the minicluster. XGBoost in one process is the oracle."""

import json
import re
import shutil
import sys
import sysconfig
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.yarn.conftest import ON_HADOOP, THIS_ENVIRONMENT, running, submit, until

pytestmark = ON_HADOOP

PARAMS = {"max_depth": 3, "base_score": 0.5}


@pytest.fixture
def rows(yarn):
    """Every value has a bin of its own, so any way of binning gives the same trees."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(0, 20, (8000, 4)).astype("float32"), columns=list("abcd"))
    frame["y"] = frame.a * frame.b / 50 + np.sin(frame.c) + random.normal(size=len(frame))
    Path("data").mkdir()
    for part in range(8):
        frame[part * 1000 : (part + 1) * 1000].to_parquet(f"data/{part}.parquet", index=False)
    return xgboost.DMatrix(frame.drop(columns="y"), frame.y)


def assert_same_as_one_process(path, rows, rounds):
    model = xgboost.Booster(model_file=path)
    assert model.num_boosted_rounds() == rounds
    np.testing.assert_allclose(
        model.predict(rows), xgboost.train(PARAMS, rows, rounds).predict(rows), atol=1e-4
    )


def pythons_of_this_machine():
    """Their programs and their libraries, those of the virtual environment among them."""
    programs = [Path(sys.executable), *Path("/usr/bin").glob("python*")]
    folders = [sysconfig.get_path(name) for name in ("stdlib", "purelib")]
    # Deepest first, in case one holds another.
    return sorted({Path(path).resolve() for path in (*programs, *folders)}, reverse=True)


def test_a_warm_start_on_four_containers_from_a_packed_environment_with_all_on_hdfs(yarn, rows, archive):
    xgboost.train(PARAMS, rows, 5).save_model("old.json")
    yarn.hdfs("-put", ".", "/warm")
    Path("job.py").write_text(f"""
import os, ssl, sys, zoneinfo
import dask.dataframe as dd, distributed, dxgb, fsspec, xgboost

def check_python():
    assert not os.access({sys.executable!r}, os.X_OK)
    assert "/environment/" in xgboost.__file__
    assert os.path.exists(f"{{zoneinfo.TZPATH[0]}}/Europe/Paris")
    assert ssl.create_default_context().get_ca_certs()

check_python()
distributed.get_client().run(check_python)
with dxgb.performance_report("hdfs:///warm/run.html"):
    frame = dd.read_parquet("hdfs:///warm/data")
    places = dict(xgb_model="hdfs:///warm/old.json", checkpoint="hdfs:///warm/saved")
    model = dxgb.train(None, {PARAMS}, frame, "y", num_boost_round=5, n_workers=4, **places)
with fsspec.open("hdfs:///warm/new.json", "wb") as file:
    file.write(model.save_raw("json"))
""")
    with yarn.hiding(pythons_of_this_machine()):
        done = yarn.run(*submit("job.py", environment=archive, workers=4))

    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    yarn.hdfs("-get", "/warm", "fetched")
    assert_same_as_one_process("fetched/new.json", rows, 10)
    assert list(Path("fetched/saved").iterdir())
    (run,) = json.loads(Path("fetched/run.json").read_text())["runs"]
    assert [worker["rows"] for worker in run["workers"]] == [2000] * 4


def test_daily_retraining_on_hdfs(yarn, rows):
    for folder in ("daily/models", "daily/data"):
        Path(folder).mkdir(parents=True)
    Path("data").rename("daily/data/2028-03-01")
    old = xgboost.train(PARAMS, rows, 5)
    old.save_model("daily/models/2028-02-29.json")
    yarn.hdfs("-put", "daily", "/daily")
    env = {"ROOT": "hdfs://localhost:8020/daily", "LABEL": "y", "ENVIRONMENT": THIS_ENVIRONMENT}
    recipe = Path(__file__).parents[2] / "deploy/retrain-daily"
    done = yarn.run(recipe, "2028-03-01", env=env | {"WORKERS": "2", "ROUNDS": "2"})

    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    yarn.hdfs("-get", "/daily", "fetched")
    model = xgboost.Booster(model_file="fetched/models/2028-03-01.json")
    assert model.num_boosted_rounds() == 7
    np.testing.assert_array_equal(model[:5].predict(rows), old.predict(rows))
    assert Path("fetched/reports/2028-03-01.html").stat().st_size
    assert list(Path("fetched/checkpoints/2028-03-01").iterdir())


def test_the_default_sizes_have_room_for_the_jvm_of_libhdfs(yarn, rows, tmp_path):
    """Hadoop's jars come without libhdfs. So this starts a JVM with the options that libhdfs would use."""
    Path("job.py").write_text(f"""
import os, subprocess, sys, time
import dask.dataframe as dd, distributed, dxgb

def start_jvm():
    java = [os.environ["JAVA_HOME"] + "/bin/java", *os.environ["LIBHDFS_OPTS"].split()]
    upload = ["org.apache.hadoop.fs.FsShell", "-put", "-", "/user/" + os.environ["CONTAINER_ID"]]
    sys.jvm = subprocess.Popen([*java, *upload], stdin=subprocess.PIPE)

def end_jvm():
    sys.jvm.communicate(b"rows")
    assert sys.jvm.returncode == 0

client = distributed.get_client()
start_jvm(), client.run(start_jvm)
dxgb.train(None, {PARAMS}, dd.read_parquet(sys.argv[1]), "y")
time.sleep(4)  # for several of YARN's checks
end_jvm(), client.run(end_jvm)
""")
    done = yarn.run(*submit("job.py", tmp_path / "data"))
    assert done.returncode == 0, done.stderr


def test_the_train_command_ships_the_old_model_and_fetches_its_outputs(yarn, rows, tmp_path):
    xgboost.train(PARAMS, rows, 5).save_model("old.json")
    job = ["train", "data", "--label", "y", "--rounds", "5", "-p", "max_depth=3", "--warm-start", "old.json"]
    outputs = [
        "--model",
        "models/new.json",
        "--report",
        "run.html",
        "--checkpoint",
        f"file://{tmp_path}/saved",
    ]
    done = yarn.run(*submit("--", *job, *outputs))

    assert done.returncode == 0, done.stderr
    assert_same_as_one_process("models/new.json", rows, 10)
    assert Path("run.html").stat().st_size
    assert list(Path("saved").iterdir())


def sabotaged_job(sabotage):
    """A script that trains on three workers, each of which runs `sabotage` after every round."""
    Path("job.py").write_text(f"""
import os, signal, time
from pathlib import Path
import dask.dataframe as dd, distributed, dxgb, xgboost

here, drivers_node = Path({str(Path.cwd())!r}), os.environ["NM_HOST"]

def ask_to_be_ended(variable):
    (here / f"victim-{{os.environ[variable]}}").touch()
    time.sleep(120)

class Sabotage(xgboost.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
{textwrap.indent(sabotage, " " * 8)}

frame = dd.read_parquet(here / "data")
model = dxgb.train(None, {PARAMS}, frame, "y", num_boost_round=12, n_workers=3, callbacks=[Sabotage()])
model.save_model("model.json")
distributed.get_client().wait_for_workers(3)
""")


def victim(client):
    until(lambda: any(Path().glob("victim-*")) or client.poll() is not None)
    assert client.returncode is None, client.stderr.read()
    return next(Path().glob("victim-*")).name.removeprefix("victim-")


def test_training_recovers_from_a_killed_and_a_pre_empted_container(yarn, rows):
    sabotaged_job("""
once = here / f"struck-{epoch}"
if epoch in (3, 7) and xgboost.collective.get_rank() == 1 and not once.exists():
    once.touch()
    if epoch == 3:
        os.killpg(0, signal.SIGKILL)
    ask_to_be_ended("CONTAINER_ID")
""")
    with running(yarn, submit("job.py", workers=3)) as client:
        yarn.tell(f"preempt {victim(client)}")
        _, said = client.communicate()

    assert client.returncode == 0, said
    assert len(re.findall(r"lost worker_\d in container_\w+, and will replace it", said)) == 2
    assert "preempted" in said
    assert_same_as_one_process("model.json", rows, 12)


def test_training_recovers_from_a_stopped_node_manager(yarn, rows):
    sabotaged_job("""
if epoch == 5 and os.environ["NM_HOST"] != drivers_node:
    try:
        (here / "struck").mkdir()
    except FileExistsError:
        return
    ask_to_be_ended("NM_HOST")
""")
    # They cannot all fit on the driver's node.
    with running(yarn, submit("--worker-memory", "3GiB", "job.py", workers=3)) as client:
        node = victim(client)
        yarn.tell(f"stop-node {node}")
        try:
            _, said = client.communicate()
        finally:
            shutil.rmtree(yarn.root / "nodes" / node)
            yarn.tell(f"start-node {node}")

    assert client.returncode == 0, said
    assert re.search(r"lost worker_\d in container_\w+, and will replace it", said)
    assert_same_as_one_process("model.json", rows, 12)
