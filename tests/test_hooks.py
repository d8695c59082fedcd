"""Early stopping, custom objectives and metrics, and callbacks."""

import pickle

import numpy as np
import pytest
import xgboost
from sklearn.metrics import f1_score

import dxgb
from tests.samples import BINARY, assert_same_model, binary, chunked, margins, oracle

FEATURES, LABELS = binary()
HELD_OUT = binary(400, seed=1)
OLD = oracle(BINARY, FEATURES, LABELS, 3).save_raw()


def logistic(predictions, matrix):
    probabilities = 1 / (1 + np.exp(-predictions))
    return probabilities - matrix.get_label(), probabilities * (1 - probabilities)


def f1(predictions, matrix):
    return "f1", f1_score(matrix.get_label(), predictions > 0.4, sample_weight=matrix.get_weight())


def both(client, params, make_callbacks=list, rounds=10, **options):
    """The same call on three workers and in one process: each model, and each history."""
    ours, theirs, weights = {}, {}, np.linspace(1, 2, 400)
    model = dxgb.train(
        *(client, params, *chunked(FEATURES, LABELS)),
        evals_result=ours,
        num_boost_round=rounds,
        eval_set=[chunked(*HELD_OUT)],
        sample_weight_eval_set=[weights],
        callbacks=make_callbacks(),
        n_workers=3,
        **options,
    )
    expected = xgboost.train(
        *(params | {"nthread": 1}, xgboost.DMatrix(FEATURES, LABELS), rounds),
        evals=[(xgboost.DMatrix(*HELD_OUT, weight=weights), "validation_0")],
        evals_result=theirs,
        callbacks=make_callbacks(),
        verbose_eval=False,
        **options,
    )
    assert_same_model(model, expected, FEATURES)
    assert list(ours["validation_0"]) == list(theirs["validation_0"])
    for metric, values in theirs["validation_0"].items():
        assert ours["validation_0"][metric] == pytest.approx(values, abs=1e-5)
    return model, expected


@pytest.mark.parametrize("old", [None, OLD], ids=["cold", "warm"])
@pytest.mark.parametrize("metric", ["logloss", "auc"])
def test_early_stopping_decides_as_xgboost_does(client, metric, old):
    params = BINARY | {"eta": 0.9, "eval_metric": metric}
    model, expected = both(client, params, rounds=100, early_stopping_rounds=3, xgb_model=old)
    assert model.best_iteration == expected.best_iteration == model.num_boosted_rounds() - 4
    assert model.best_score == pytest.approx(expected.best_score)


@pytest.mark.parametrize("old", [None, OLD], ids=["cold", "warm"])
@pytest.mark.parametrize("objective", [None, logistic])
def test_a_custom_objective_and_a_metric_of_all_rows(client, objective, old):
    both(client, BINARY, obj=objective, custom_metric=f1, xgb_model=old)


def test_row_sampling_masks_a_custom_objective(client):
    params = BINARY | {"subsample": 0.6, "base_score": 0.5}
    custom = dxgb.train(client, params, *chunked(FEATURES, LABELS), obj=logistic, n_workers=3)
    assert_same_model(custom, dxgb.train(client, params, FEATURES, LABELS, n_workers=1), FEATURES)


@pytest.mark.parametrize("old", [None, OLD], ids=["cold", "warm"])
def test_xgboosts_own_callbacks(client, old):
    def callbacks():
        return [
            xgboost.callback.LearningRateScheduler(lambda number: 1 / (1 + number / 20)),
            xgboost.callback.EarlyStopping(rounds=3, save_best=True),
        ]

    model, expected = both(client, BINARY, callbacks, rounds=100, xgb_model=old)
    assert model.best_iteration == expected.best_iteration == model.num_boosted_rounds() - 1


@pytest.mark.parametrize("as_pickle", [False, True])
def test_callbacks_see_the_whole_model(client, tmp_path, as_pickle):
    old = oracle(BINARY, FEATURES, LABELS, 4)
    saving = xgboost.callback.TrainingCheckPoint(tmp_path, interval=2, as_pickle=as_pickle)
    model = dxgb.train(client, BINARY, FEATURES, LABELS, xgb_model=old, callbacks=[saving], n_workers=3)
    paths = sorted(tmp_path.iterdir(), key=lambda path: int(path.stem.split("_")[1]))
    assert len(paths) >= 4
    for path in paths:
        saved = pickle.loads(path.read_bytes()) if as_pickle else xgboost.Booster(model_file=path)
        assert saved.num_boosted_rounds() == int(path.stem.split("_")[1]) + 1 > 4
        np.testing.assert_array_equal(
            margins(saved, FEATURES), margins(model[: saved.num_boosted_rounds()], FEATURES)
        )


def test_one_ranks_wish_to_stop_stops_all(client):
    class StopOnLastRank(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            model.set_attr(seen=epoch)
            return epoch == 4 and xgboost.collective.get_rank() == 2

    model = dxgb.train(client, BINARY, FEATURES, LABELS, callbacks=[StopOnLastRank()], n_workers=3)
    assert (model.num_boosted_rounds(), model.attr("seen")) == (5, "4")


def test_hooks_see_the_users_base_margin_and_not_dxgbs(client):
    def objective(predictions, matrix):
        np.testing.assert_array_equal(matrix.get_base_margin(), matrix.get_label() / 4)
        return logistic(predictions, matrix)

    def offset(predictions, matrix):
        return "offset", matrix.get_base_margin().sum()

    data, history = dxgb.Dataset(FEATURES, LABELS, base_margin=LABELS / 4), {}
    hooks = {"obj": objective, "custom_metric": offset, "eval_set": [data], "evals_result": history}
    dxgb.train(client, BINARY, data, xgb_model=OLD, n_workers=2, **hooks)
    assert history["validation_0"]["offset"] == [LABELS.sum() / 4] * 10
