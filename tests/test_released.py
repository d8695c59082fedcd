"""What earlier releases stored still opens, and means what it meant."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import xgboost

import dxgb
from dxgb.events import AttemptStarted
from tests.clusters import of_kind, recorded_events
from tests.released import PARAMS, checkpointed, table

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*(serialized model|old encoding)")

FOLDER = Path(__file__).parent / "released/0.1"
PREDICTIONS = json.loads((FOLDER / "predictions.json").read_text())
ROWS = table()[:30]


@pytest.mark.parametrize("name", ["plain", "missing-0", "missing-0-later"])
def test_a_model_predicts_as_it_did_also_beneath_new_rounds(client, name):
    path = FOLDER / f"{name}.ubj"
    np.testing.assert_array_equal(dxgb.predict(client, path, ROWS), PREDICTIONS[name])
    model = dxgb.train(client, PARAMS, table(), "y", xgb_model=path, num_boost_round=60, n_workers=2)
    old_rounds = (0, xgboost.Booster(model_file=path).num_boosted_rounds())
    np.testing.assert_array_equal(
        dxgb.predict(client, model, ROWS, iteration_range=old_rounds), PREDICTIONS[name]
    )
    np.testing.assert_allclose(dxgb.predict(client, model, ROWS), ROWS.y, atol=0.2)
    converted = dxgb.train(client, {}, table(), "y", xgb_model=path, num_boost_round=0)
    features = ROWS.drop(columns="y").astype({"town": "category"})
    missing = np.nan if name == "plain" else 0
    np.testing.assert_array_equal(converted.inplace_predict(features, missing=missing), PREDICTIONS[name])


@pytest.mark.parametrize("name", ["regressor", "classifier", "ranker"])
def test_a_pickled_estimator_predicts_as_it_did(name):
    estimator = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    assert estimator.predict(ROWS).tolist() == PREDICTIONS[name]
    if name == "regressor":
        features = ROWS.drop(columns="y").astype({"town": "category"})
        assert estimator.to_local().predict(features).tolist() == PREDICTIONS[name]


def test_names_that_were_stored_as_signed_bytes(client):
    rows = table(towns=["Zürich", "Zug", "東京", "a"])[["town"]]
    lengths = rows.town.str.len().fillna(0)
    np.testing.assert_allclose(dxgb.predict(client, FOLDER / "signed-names.ubj", rows), lengths, atol=0.01)
    model = dxgb.train(client, {}, rows, lengths, xgb_model=FOLDER / "signed-names.ubj", num_boost_round=1)
    np.testing.assert_allclose(model.inplace_predict(rows.astype("category")), lengths, atol=0.01)


@pytest.mark.parametrize("case", ["cold", "warm", "missing", "objective"])
def test_an_unfinished_checkpoint_resumes_unless_it_had_code_of_its_own(client, tmp_path, case):
    folder = shutil.copytree(FOLDER, tmp_path / "files")
    with recorded_events() as events:
        model = checkpointed(client, folder, case)
    assert of_kind(events, AttemptStarted)[0].first_round == (0 if case == "objective" else 3)
    if case == "missing":  # its rounds are the first of that model, which hid each column's first category
        rows = ROWS[ROWS.shop != 0]  # that value counts as missing now
        found, expected = (
            dxgb.predict(client, m, rows, iteration_range=(0, 3)) for m in (model, folder / "missing-0.ubj")
        )
    else:
        found, expected = (
            dxgb.predict(client, m, ROWS)
            for m in (model, checkpointed(client, folder, case, checkpoint=None))
        )
    np.testing.assert_allclose(found, expected, atol=1e-5)
