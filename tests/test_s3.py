"""Data, models, checkpoints and reports on a real S3 server."""

import io
import json
import os
import tempfile
import traceback
import uuid

import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
import xgboost

import dxgb
from dxgb.events import AttemptStarted
from dxgb.io import stores
from dxgb.io.columns import Column
from dxgb.io.reading import Table
from tests.clusters import of_kind, recorded_events
from tests.faults import paced, raise_at
from tests.samples import assert_same_model, frame, oracle
from tests.servers import S3Server, require
from tests.test_cli import invoke
from tests.test_files import read

TABLE = frame(400)
FEATURES = TABLE.drop(columns="y")
HOME = "s3://lake/teams/churn"  # all that the team's credentials may touch


def team_rights(*prefixes):
    listing = {"Condition": {"StringLike": {"s3:prefix": prefixes}}} if prefixes else {}
    files = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
    return [
        {"Effect": "Allow", "Action": files, "Resource": ["arn:aws:s3:::lake/teams/churn/*"]},
        {"Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": ["arn:aws:s3:::lake"], **listing},
    ]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    require("s3fs", programs=["minio", "mc"])
    server = S3Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in server.environment.items():
            patch.setenv(name, value)
        try:
            server.start()
            yield server
        finally:
            server.kill()


@pytest.fixture(scope="module")
def admin(server):
    """The tests' own view of the store, which shares no cache with dxgb's."""
    store = fsspec.filesystem("s3", use_listings_cache=False, **server.options())
    store.mkdir("lake")
    for day, rows in enumerate([TABLE[:200], TABLE[200:]]):
        store.pipe_file(f"{HOME}/data/{day}/rows.parquet", rows.to_parquet(index=False))
    return store


@pytest.fixture(scope="module")
def team(server):
    return server.add_user("team", team_rights("teams/churn/*"))


@pytest.fixture(autouse=True)
def log_in(server, admin, team, client, monkeypatch, tmp_path):
    """Tests act as the team, unless they call this with other options."""

    def log_in(options):
        monkeypatch.setitem(fsspec.config.conf, "s3", options)

    monkeypatch.chdir(tmp_path)
    client.run(lambda variables: os.environ.update(variables), server.environment)
    log_in(team)
    return log_in


@pytest.fixture
def place():
    return f"{HOME}/{uuid.uuid4().hex}"


def names_in(admin, place):
    return [path.removeprefix(place.removeprefix("s3://") + "/") for path in admin.find(place)]


def stored_model(admin, url):
    return xgboost.Booster(model_file=bytearray(admin.cat_file(url)))


def train(client, **options):
    """The model, and the round that it began with."""
    with recorded_events() as events:
        model = dxgb.train(client, {}, dd.read_parquet(f"{HOME}/data/"), "y", n_workers=2, **options)
    return model, of_kind(events, AttemptStarted)[0].first_round


def test_the_command_trains_with_credentials_from_the_environment(
    server, client, admin, team, place, log_in, monkeypatch
):
    line = f"train {HOME}/data --label y --rounds 3 --model {place}/model.json"
    line += f" --checkpoint {place}/kept --report {place}/run.html"
    credentials = {"AWS_ACCESS_KEY_ID": team["key"], "AWS_SECRET_ACCESS_KEY": team["secret"]}
    log_in({"endpoint_url": server.endpoint})
    for name, value in credentials.items():
        monkeypatch.setenv(name, value)
    client.run(lambda: os.environ.update(credentials))
    assert (result := invoke(line)).exit_code == 0, result.output
    assert_same_model(stored_model(admin, f"{place}/model.json"), oracle({}, FEATURES, TABLE.y, 3), FEATURES)
    names = names_in(admin, place)
    assert [name for name in names if "/" not in name] == [
        "model.json",
        "run-dask.html",
        "run.html",
        "run.json",
    ]
    assert any(name.endswith(".zip") for name in names) and not any(".tmp" in name for name in names)


def test_the_commands_warm_start_from_a_glob_and_predict_from_csv(admin, place):
    old = oracle({}, FEATURES, TABLE.y, 2)
    admin.pipe_file(f"{place}/old.ubj", bytes(old.save_raw()))
    admin.pipe_file(f"{place}/new.csv", FEATURES.to_csv(index=False).encode())
    for line in [
        f"train {HOME}/*/?/rows.parquet --label y --rounds 2 --warm-start {place}/old.ubj "
        f"--model {place}/new.ubj.gz",
        f"predict {place}/new.ubj.gz {place}/new.csv -o {place}/scored.parquet",
    ]:
        assert (result := invoke(line)).exit_code == 0, result.output
    scored = pd.read_parquet(io.BytesIO(admin.cat_file(f"{place}/scored.parquet")))
    expected = oracle({}, FEATURES, TABLE.y, 2, old).inplace_predict(FEATURES)
    np.testing.assert_allclose(scored.prediction, expected, atol=1e-5)
    assert names_in(admin, place) == ["new.csv", "new.ubj.gz", "old.ubj", "scored.parquet"]


def test_a_run_resumes_and_its_report_spares_a_model_of_the_same_name(client, admin, place):
    admin.pipe_file(f"{place}/run.json", b"a model")
    with pytest.raises(ZeroDivisionError):
        train(client, checkpoint=place, callbacks=[raise_at(4, ZeroDivisionError())])
    with dxgb.performance_report(f"{place}/run.html", dask_report=False) as figures:
        model, first_round = train(client, checkpoint=place)
    assert first_round == 4
    assert_same_model(model, oracle({}, FEATURES, TABLE.y), FEATURES)
    assert admin.cat_file(f"{place}/run.json") == b"a model"
    assert json.loads(admin.cat_file(f"{place}/run-report.json")) == json.loads(json.dumps(figures))


def test_an_estimator_saves_and_loads(client, admin, place, tmp_path):
    model = dxgb.XGBClassifier(n_estimators=2).fit(FEATURES, np.where(TABLE.y > 0, "up", "down"))
    for name in ("model.json", "model.ubj"):
        model.save_model(f"{place}/{name}")
        model.save_model(tmp_path / name)
        assert admin.cat_file(f"{place}/{name}") == (tmp_path / name).read_bytes()
    (loaded := dxgb.XGBClassifier()).load_model(f"{place}/model.ubj")
    assert loaded.predict(FEATURES).tolist() == model.predict(FEATURES).tolist()
    with pytest.raises(TypeError, match="different type"):
        dxgb.XGBRegressor().load_model(f"{place}/model.ubj")


def uses_of(bucket):
    """Each way of naming a place."""
    (estimator := dxgb.XGBRegressor()).load_model(oracle({}, FEATURES, TABLE.y, 1).save_raw())
    yield lambda: estimator.save_model(f"{bucket}/models/model.json")
    yield lambda: estimator.load_model(f"{bucket}/models/model.json")
    yield lambda: dxgb.train(None, {}, TABLE, "y", checkpoint=f"{bucket}/kept")
    yield lambda: dxgb.train(None, {}, TABLE, "y", checkpoint=bucket)
    yield lambda: dxgb.performance_report(f"{bucket}/reports/run.html").__enter__()
    yield lambda: Table(f"{bucket}/data")


@pytest.mark.parametrize("url", ["s3://laek", "simplecache::s3://laek"])
def test_a_mistyped_bucket_is_not_created_even_by_one_who_may(server, admin, log_in, url, caplog):
    log_in(server.options())
    for use in uses_of(url):
        with pytest.raises(dxgb.InputError, match=r"laek.*bucket"):
            use()
    result = invoke(f"train {HOME}/data --label y --model {url}/model.json")
    assert result.exit_code == 1 and "bucket does not exist" in result.stderr
    assert admin.ls("", refresh=True) == ["lake"]
    assert "Trying again" not in caplog.text


@pytest.mark.parametrize(
    ("credentials", "reason"),
    [
        ({}, "Denied|Forbidden"),
        ({"secret": "dummy-wrong-secret"}, "Denied|signature|Forbidden"),
        ({"key": None, "secret": None}, "Unable to locate credentials"),
    ],
)
def test_a_refusal_comes_at_once_and_shows_no_secret(team, log_in, credentials, reason, caplog):
    log_in(team | credentials)
    for use in uses_of("s3://lake/teams/fraud"):
        with pytest.raises(dxgb.InputError, match=f"lake/teams/fraud.*({reason})") as caught:
            use()
        assert "dummy" not in "".join(traceback.format_exception(caught.value))
    assert "Trying again" not in caplog.text


def test_hives_empty_files_and_folders_markers_are_skipped_and_a_new_file_is_seen(admin, place):
    admin.pipe_file(f"{place}/day=1/000000_0", pd.DataFrame({"a": [1]}).to_parquet())
    for name in ["day=1/000001_0", "day=1/000001_0_copy_1", "day=1_$folder$", "day=1/", "day=2/"]:
        admin.call_s3("put_object", Bucket="lake", Key=f"{place.removeprefix('s3://lake/')}/{name}")
    assert read(place).to_dict("list") == {"a": [1], "day": [1]}
    admin.pipe_file(f"{place}/day=3/000000_0", pd.DataFrame({"a": [2]}).to_parquet())
    assert read(f"{place}/day=*").to_dict("list") == {"a": [1, 2], "day": [1, 3]}


def test_a_delta_table_is_refused_if_its_log_can_only_be_listed(server, admin, log_in):
    log_in(server.add_user("lister", team_rights()))
    assert len(read(f"{HOME}/data")) == len(TABLE)
    admin.pipe_file(log := "lake/teams/_delta_log/0.json", b"{}")
    try:
        with pytest.raises(dxgb.InputError, match="lake/teams is a table in the Delta Lake format"):
            Table(f"{HOME}/data")
    finally:
        admin.rm_file(log)


def test_an_outage_does_not_end_a_run_at_its_checkpoint(server, client, admin, place):
    def strike(event):
        if isinstance(event, AttemptStarted):
            server.kill()

    with server.outage(), recorded_events(strike):
        model, _ = train(client, checkpoint=place, callbacks=[paced(0.1)])
    assert_same_model(model, oracle({}, FEATURES, TABLE.y), FEATURES)
    mark, *_, last = names_in(admin, place)
    assert mark.endswith("/finished") and last.endswith("-0000010.zip")


@pytest.fixture
def killed_after_training(server, monkeypatch):
    real = dxgb.train

    def train_and_kill(*arguments, **options):
        model = real(*arguments, **options)
        server.kill()
        return model

    monkeypatch.setattr(dxgb, "train", train_and_kill)


def test_an_outage_does_not_lose_a_finished_model(server, admin, place, killed_after_training):
    with server.outage():
        result = invoke(f"train {HOME}/data --label y --rounds 2 --model {place}/model.json")
    assert result.exit_code == 0, result.output
    assert stored_model(admin, f"{place}/model.json").num_boosted_rounds() == 2


def test_a_store_that_stays_down_leaves_the_model_on_the_disk(
    server, place, killed_after_training, monkeypatch, tmp_path
):
    monkeypatch.setattr(stores, "PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    try:
        result = invoke(f"train {HOME}/data --label y --rounds 2 --model {place}/model.json")
    finally:
        server.kill()
        server.start()
    (copy,) = tmp_path.glob("dxgb-model-*")
    assert result.exit_code == 1 and f"saved as {copy} instead" in result.stderr
    assert xgboost.Booster(model_file=copy).num_boosted_rounds() == 2


def test_an_outage_does_not_lose_a_report(server, admin, place):
    with server.outage(), dxgb.performance_report(f"{place}/run.html"):
        server.kill()
    assert names_in(admin, place) == ["run.html", "run.json"]


def test_an_outage_does_not_fail_the_reading_of_a_partition(server):
    rows = Table(f"{HOME}/data").read([Column("y")])
    with server.outage():
        server.kill()
        assert rows.compute(scheduler="sync").y.tolist() == TABLE.y.tolist()
