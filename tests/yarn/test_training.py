"""Training on the stand-in. XGBoost in one process is the oracle."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

import dxgb
from tests.yarn.conftest import submit

pytestmark = pytest.mark.yarn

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


def test_a_warm_start_on_four_containers_from_a_packed_environment(yarn, rows, archive, tmp_path):
    package = Path(dxgb.__file__).parent
    # While the code is being edited, test that code on the archive's dependencies.
    edited = any(file.stat().st_mtime > archive.stat().st_mtime for file in package.rglob("*.py"))
    overlay = ["--env", f"PYTHONPATH={package.parent}"] * edited
    xgboost.train(PARAMS, rows, 5).save_model("old.json")
    Path("job.py").write_text(f"""
import sys
import dask.dataframe as dd, dxgb, xgboost

assert "/environment/" in xgboost.__file__
with dxgb.performance_report("run.html"):
    frame = dd.read_parquet(sys.argv[1])
    model = dxgb.train(None, {PARAMS}, frame, "y", num_boost_round=5, xgb_model="old.json", n_workers=4)
model.save_model("new.json")
""")
    job = ["--file", "old.json", "job.py", tmp_path / "data"]
    done = yarn.run(*submit(*overlay, *job, environment=archive, workers=4))

    assert done.returncode == 0, done.stderr
    assert_same_as_one_process("new.json", rows, 10)
    (run,) = json.loads(Path("run.json").read_text())["runs"]
    assert [worker["rows"] for worker in run["workers"]] == [2000] * 4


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


def test_training_recovers_from_a_killed_and_a_pre_empted_container(yarn, rows, tmp_path):
    Path("job.py").write_text(f"""
import os, signal, sys, time
from pathlib import Path
import dask.dataframe as dd, distributed, dxgb, xgboost

class Sabotage(xgboost.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        once = Path({str(tmp_path)!r}, f"struck-{{epoch}}")
        if epoch in (3, 7) and xgboost.collective.get_rank() == 1 and not once.exists():
            once.touch()
            if epoch == 3:
                os.killpg(0, signal.SIGKILL)
            Path("../preempt").touch()
            time.sleep(60)

frame = dd.read_parquet(sys.argv[1])
model = dxgb.train(None, {PARAMS}, frame, "y", num_boost_round=12, n_workers=3, callbacks=[Sabotage()])
model.save_model("model.json")
distributed.get_client().wait_for_workers(3)
""")
    done = yarn.run(*submit("job.py", tmp_path / "data", workers=3))

    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"lost worker_\d in container_\w+, and will replace it", done.stderr)) == 2
    assert "preempted" in done.stderr
    assert_same_as_one_process("model.json", rows, 12)
