import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import dask
import fsspec
import numpy as np
import pandas as pd
import psutil
import pytest
import xgboost
from click.testing import CliRunner

import dxgb
import dxgb.prediction.lazy
from dxgb.cli import main
from dxgb.io import csv_pieces
from dxgb.io.csv_reading import CsvFormat
from dxgb.model import attributes
from tests.clusters import start_cluster

FEATURES = ["size", "count", "code"]


def customers(rows=400, seed=0, codes=("007", "012", "A1")):
    """Few distinct values, so that dxgb's bins are XGBoost's."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": [f"{number:04d}" for number in range(rows)],
            "size": rng.integers(0, 40, rows) / 4,
            "count": rng.integers(0, 9, rows),
            "code": rng.choice(codes, rows),
        }
    )
    return frame.assign(y=frame["size"] + 5 * (frame["code"] == "007") + rng.normal(size=rows).round(2))


def matrix(frame, **fields):
    codes = pd.CategoricalDtype(["007", "012", "A1"])
    return xgboost.DMatrix(frame[FEATURES].astype({"code": codes}), enable_categorical=True, **fields)


def invoke(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(cluster):
    def run(line):
        result = invoke(f"{line} --scheduler {cluster.scheduler_address}")
        assert result.exit_code == 0, result.output
        return result

    return run


def test_train_and_predict_match_xgboost_with_weights_and_ids(run, monkeypatch):
    monkeypatch.setattr(csv_pieces, "PIECE_BYTES", 1000)
    frame = customers().assign(w=lambda frame: frame["count"] + 1)
    frame.to_csv("data.csv", index=False)
    params = {"max_depth": 3, "eta": 0.5}
    oracle = xgboost.train(params, matrix(frame, label=frame["y"], weight=frame["w"]), 5)

    run("train data.csv --label y --weight w --ignore id -p max_depth=3 -p eta=.5 --rounds 5")
    run("predict model.json data.csv --id id --id count --output out.csv")

    assert json.loads(Path("model.json").read_text())["learner"]["feature_names"] == FEATURES
    assert Path("out.csv").read_text().startswith("id,count,prediction\n0000,")
    out = pd.read_csv("out.csv", dtype={"id": str})
    assert out[["id", "count"]].equals(frame[["id", "count"]])
    np.testing.assert_allclose(out["prediction"], oracle.predict(matrix(frame)), atol=1e-4)


def test_a_european_spreadsheet_gives_the_same_model_as_parquet(run):
    frame = customers().drop(columns="id")
    frame.to_parquet("clean.parquet")
    text = frame.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    Path("saved.csv").write_bytes(f"Kunden;;;\r\n;;;\r\n{text};;;\r\n".encode("utf-8-sig"))
    run("train clean.parquet --label y --rounds 3 --model clean.ubj")
    run("train saved.csv --label y --rounds 3 --model memory://models/saved")
    assert fsspec.filesystem("memory").cat("/models/saved") == Path("clean.ubj").read_bytes()


@pytest.mark.parametrize("names", [["no", "sí"], ["low", "middle", "high"], [False, True]])
def test_class_names_come_back(run, names):
    frame = customers()
    frame["y"] = np.array(names)[frame["count"] % len(names)]
    frame.to_csv("data.csv", index=False)
    run("train data.csv --label y --ignore id --rounds 10")
    run("predict model.json data.csv --output out.parquet")
    out = pd.read_parquet("out.parquet")
    assert out["prediction"].tolist() == frame["y"].tolist()
    assert list(out) == ["prediction", *(f"probability_{name}" for name in sorted(names))]
    np.testing.assert_allclose(out.iloc[:, 1:].sum(axis=1), 1, atol=1e-5)


def test_margins_and_shap_values_of_a_plain_xgboost_model_on_codes_that_look_like_numbers(run):
    frame = customers()
    params = {"objective": "multi:softprob", "num_class": 3}
    model = xgboost.train(params, matrix(frame, label=frame["y"].abs().astype(int) % 3), 3)
    model.save_model("model.ubj")
    digits = frame[frame["code"] != "A1"]
    digits.iloc[:, ::-1].to_csv("data.csv", index=False)

    run("predict model.ubj data.csv --margin -o margins.csv")
    run("predict model.ubj data.csv --shap -o shap.csv")

    margins, shap = pd.read_csv("margins.csv"), pd.read_csv("shap.csv")
    assert list(margins) == ["margin_0", "margin_1", "margin_2"]
    np.testing.assert_allclose(margins, model.predict(matrix(digits), output_margin=True), atol=1e-5)
    np.testing.assert_allclose(
        shap[["shap_1_size", "shap_1_count", "shap_1_code", "bias_1"]],
        model.predict(matrix(digits), pred_contribs=True)[:, 1],
        atol=1e-5,
    )


def test_a_model_too_large_for_the_graph_predicts_the_same(run, monkeypatch):
    monkeypatch.setattr(dxgb.prediction.lazy, "_GRAPH_BYTES", 0)
    monkeypatch.setattr(csv_pieces, "PIECE_BYTES", 500)
    frame = customers()
    frame.to_csv("data.csv", index=False)
    model = xgboost.train({}, matrix(frame, label=frame["y"]), 3)
    model.save_model("model.json")
    run("predict model.json data.csv -o out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], model.predict(matrix(frame)), atol=1e-5)


def test_a_model_without_names_takes_columns_in_order_and_no_rows_give_a_header(run):
    values = customers()[["size", "count"]].to_numpy()
    model = xgboost.train({}, xgboost.DMatrix(values, values[:, 0]), 2)
    model.save_model("model.json")
    customers().to_parquet("data.parquet")
    Path("none.csv").write_text("a,b\n")
    run("predict model.json data.parquet --id id --ignore code --ignore y -o out.csv")
    run("predict model.json none.csv -o none-out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], model.inplace_predict(values), atol=1e-5)
    assert Path("none-out.csv").read_text() == "prediction\n"
    Path("bare.csv").write_text("0.5,1\n2.5,3\n")
    assert "Add a header" in invoke("predict model.json bare.csv -o out.csv").stderr


def test_daily_retraining_stops_early_and_goes_on_from_the_best_round(run):
    customers().to_csv("monday.csv", index=False)
    customers(seed=1, codes=["007", "099"]).to_csv("tuesday.csv", index=False)
    valid = customers(seed=2, codes=["007", "012"])
    valid.to_csv("valid.csv", index=False)
    common = (
        "--label y --ignore id -p eval_metric=mae -p eval_metric=rmse --valid monday.csv --valid valid.csv"
    )

    said = run(f"train monday.csv {common} --early-stopping 3 --checkpoint kept --report run.html").stdout
    monday = xgboost.Booster(model_file="model.json")
    best = monday.num_boosted_rounds()
    assert best == monday.best_iteration + 1 < 50
    rmse = np.sqrt(np.mean((monday.predict(matrix(valid)) - valid["y"]) ** 2))
    assert float(said.split("validation_1-rmse ")[1].rstrip(".\n")) == pytest.approx(rmse, abs=1e-4)
    assert Path("run.html").exists() and any(Path("kept").iterdir())

    run(f"train tuesday.csv {common} --warm-start model.json --rounds 2")
    tuesday = xgboost.Booster(model_file="model.json")
    assert [stage["rounds"] for stage in attributes.stages(tuesday)] == [best, 2]
    assert dict(tuesday.get_categories(export_to_arrow=True).to_arrow())["code"].to_pylist()[-1] == "099"


def test_a_run_that_gives_up_keeps_its_rounds_apart_from_the_last_good_model(cluster, monkeypatch):
    def give_up(*_, **__):
        error = dxgb.RecoveryError("Too many workers were lost.")
        error.model = xgboost.train({}, matrix(customers(), label=customers()["y"]), 2)
        raise error

    monkeypatch.setattr(dxgb, "train", give_up)
    customers().to_parquet("data.parquet")
    Path("model.json").write_text("yesterday")
    result = invoke(f"train data.parquet --label y --scheduler {cluster.scheduler_address}")
    assert result.exit_code == 1 and "saved as model.json.unfinished.json" in result.stderr
    assert xgboost.Booster(model_file="model.json.unfinished.json").num_boosted_rounds() == 2
    assert Path("model.json").read_text() == "yesterday"


def test_ranking_takes_its_queries_from_a_column(run):
    frame = customers().assign(y=lambda frame: frame["count"] // 3, id=lambda frame: frame.index % 20)
    frame.to_csv("data.csv", index=False)
    said = run("train data.csv --label y --qid id -p objective=rank:ndcg --rounds 3 --valid data.csv").stdout
    assert "3 features" in said and said.rstrip().endswith(" 1.")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("train none.csv --label y", 1, "There are no data files at"),
        ("train nowhere://data --label y", 1, "Cannot open this kind of URL"),
        ("train data.csv --label z", 1, "has no column 'z'. Its columns are 'id', 'size'"),
        ("train data.csv --label y --ignore di", 1, "has no column 'di'"),
        ("train data.csv --label y --model data.csv/model.json", 1, "Cannot write"),
        ("train data.csv --label y --report data.csv/run.html", 1, "run.html"),
        ("train data.csv --label y --warm-start data.csv", 1, "is no model"),
        ("train data.csv --label y -p objective=binary:logistic", 1, "takes labels from 0 to 1"),
        ("train data.csv --label y -p max_depth=deep", 1, "max_depth"),
        ("train data.csv --label y -p max_depth", 2, "is not KEY=VALUE"),
        ("train data.csv --label y --early-stopping 3", 2, "Add --valid"),
        ("train data.csv --label y --workers 2", 2, "Give one of them"),
        ("predict none.json data.csv -o out.csv", 1, "cannot be read"),
    ],
)
def test_a_known_error_is_one_line_and_leaves_no_file(cluster, line, status, message):
    customers().to_csv("data.csv", index=False)
    result = invoke(f"{line} --scheduler {cluster.scheduler_address}")
    assert (result.exit_code, len(result.stderr.splitlines())) == (status, 1), result.stderr
    assert message in result.stderr
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_a_configured_scheduler_is_used_and_one_without_workers_or_a_dead_one_ends_the_wait():
    customers().to_csv("data.csv", index=False)
    with start_cluster(0) as empty, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address, message in [
            (empty.scheduler_address, "has had no workers"),
            (f"tcp://127.0.0.1:{deaf.getsockname()[1]}", "There is no Dask scheduler at"),
        ]:
            waits = {"dxgb.timeouts.workers": 0.2, "dxgb.timeouts.connect": 1}
            with dask.config.set({"scheduler-address": address, **waits}):
                assert message in invoke("train data.csv --label y").stderr


def test_clean_says_what_it_frees(tmp_path):
    folder = tmp_path / "dask-worker-space" / "worker-abcd1234"
    folder.mkdir(parents=True)
    folder.with_suffix(".dirlock").touch()
    assert invoke("clean . --dry-run").stdout == "Would remove 1 stale Dask scratch folder (0 B).\n"
    assert invoke("clean .").stdout == "Removed 1 stale Dask scratch folder (0 B).\n"
    assert not folder.exists()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dxgb", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--warm-start" in result.stdout and "click" in imported
    assert not imported & {"dask", "numpy", "pandas", "pyarrow", "skein", "xgboost"}


def test_ctrl_c_ends_an_embedded_cluster_quietly():
    customers().to_csv("data.csv", index=False)
    line = "-m dxgb train data.csv --label y --rounds 1000000 --workers 2 --checkpoint kept --quiet"
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen([sys.executable, *line.split()], stderr=errors, start_new_session=True) as job,
    ):
        try:
            while not any(Path("kept").glob("*/*.zip")):
                assert job.poll() is None, os.pread(errors.fileno(), 10_000, 0).decode()
                time.sleep(0.1)
            children = psutil.Process(job.pid).children(recursive=True)
            earlier = os.fstat(errors.fileno()).st_size  # A busy machine can draw a warning while it trains.
            os.killpg(job.pid, signal.SIGINT)  # as a terminal does
            assert job.wait(timeout=60) == 130
            assert os.pread(errors.fileno(), 10_000, earlier) == b""
        finally:
            job.kill()
    psutil.wait_procs(children, timeout=10)
    assert not [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]
    assert sorted(path.name for path in Path().iterdir()) == ["data.csv", "kept"]


def test_an_id_is_one_category_with_and_without_a_point_and_other_text_stays_as_written(run):
    frame = pd.DataFrame(
        {"shop": [10, 20, 30] * 60, "release": ["2", "2.0", "a", "b", "c", "d", "e", "f", "g"] * 20}
    )
    frame["y"] = (frame.shop == 20) + 2.0 * (frame.release == "2.0")
    Path("days").mkdir()
    frame.to_csv("days/1.csv", index=False)
    frame.astype({"shop": float}).to_csv("days/2.csv", index=False)
    said = run("train days --label y --categorical shop --valid days/2.csv -p eta=1 --rounds 20").stdout
    assert float(said.split("rmse ")[1].rstrip(".\n")) < 0.01
    names = dict(xgboost.Booster(model_file="model.json").get_categories(export_to_arrow=True).to_arrow())
    assert names["shop"].to_pylist() == ["10", "20", "30"]
    assert names["release"].to_pylist()[:2] == ["2", "2.0"]


def test_a_file_from_an_estimator_predicts_as_the_estimator_does(run):
    frame = customers()[["size", "count", "y"]]
    features = frame.drop(columns="y")
    estimator = xgboost.XGBRegressor(early_stopping_rounds=5, learning_rate=0.9, n_jobs=1)
    estimator.fit(features[:300], frame.y[:300], eval_set=[(features[300:], frame.y[300:])], verbose=False)
    estimator.save_model("model.json")
    frame.to_csv("data.csv", index=False)
    run("predict model.json data.csv -o out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, estimator.predict(features), atol=1e-5)


def test_a_failed_runs_report_takes_no_other_files_name(cluster):
    customers().to_csv("data.csv", index=False)
    line = f"train data.csv --label y -p objective=binary:logistic --scheduler {cluster.scheduler_address}"
    Path("churn-dask.html").write_text("mine")
    assert "takes labels" in invoke(f"{line} --model ./churn.json --report churn.html").stderr
    assert not Path("churn.json").exists() and Path("churn-dask.html").read_text() == "mine"
    assert json.loads(Path("churn-report.json").read_text())["runs"][0]["status"] == "failed"
    assert "has that name" in invoke(f"{line} --model churn.html --report churn.html").stderr


def test_an_empty_row_gets_its_prediction_and_codes_match_across_formats(run):
    frame = pd.DataFrame({"code": ["4006381333931", "007", "2.50"] * 20, "y": [1, 2, 3] * 20})
    frame.to_csv("data.csv", index=False)
    frame.astype(float).to_parquet("floats.parquet")
    said = run(
        "train data.csv --label y --categorical code --valid floats.parquet -p eta=1 --rounds 5"
    ).stdout
    assert float(said.split("rmse ")[1].rstrip(".\n")) < 0.01
    Path("new.csv").write_text("code,note\n007,\n,\n2.5,\n")
    run("predict model.json new.csv -o out.csv")
    assert pd.read_csv("out.csv").prediction[[0, 2]].round().tolist() == [2, 3]


@pytest.mark.parametrize("disk_fails", [False, True])
def test_any_cluster_errors_rounds_are_saved_somewhere(cluster, monkeypatch, tmp_path, disk_fails):
    def fail(*_, **__):
        if disk_fails:
            Path("model.json.unfinished.json").mkdir()
        error = dxgb.ClusterError(
            "It died. Repeat it with checkpoint=; this error's `model` holds the rounds."
        )
        error.model = xgboost.train({}, matrix(customers(), label=customers()["y"]), 2)
        raise error

    monkeypatch.setattr(dxgb, "train", fail)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    customers().to_parquet("data.parquet")
    said = invoke(f"train data.parquet --label y --scheduler {cluster.scheduler_address}").stderr
    assert said.startswith("Error: It died. Repeat it with --checkpoint. ")
    place = said.split("saved as ")[1].split()[0].rstrip(".")
    assert xgboost.Booster(model_file=place).num_boosted_rounds() == 2


def test_a_frozen_scheduler_ends_the_commands_own_wait(monkeypatch):
    customers().to_csv("data.csv", index=False)
    thaw, plan = threading.Event(), CsvFormat.plan

    def freeze_and_plan(*arguments):
        frozen.loop.add_callback(thaw.wait, 30)
        return plan(*arguments)

    monkeypatch.setattr(CsvFormat, "plan", freeze_and_plan)
    with start_cluster(0) as frozen, dask.config.set({"dxgb.timeouts.scheduler": 0.3}):
        start = time.monotonic()
        result = invoke(f"train data.csv --label y --scheduler {frozen.scheduler_address}")
        thaw.set()
        assert time.monotonic() - start < 15
    assert result.exit_code == 1 and "The scheduler did not answer" in result.stderr
