"""Every run checks its model against the ranks' margins. Each test here breaks one link in between."""

from unittest.mock import patch

import numpy as np
import pytest
import xgboost

import dxgb
from dxgb.events import RoundFinished
from dxgb.model.document import Document
from dxgb.worker import margins
from dxgb.worker.grower import Grower
from dxgb.worker.validation import Validation
from tests.clusters import of_kind, patched_on, recorded_events
from tests.faults import paced
from tests.samples import assert_same_model, chunked, oracle, signal

FEATURES, LABELS = signal()
OLD = oracle({}, *signal(seed=1), rounds=3).save_raw()


def train(client, **options):
    options = {"xgb_model": OLD, "n_workers": 4, "eval_set": {"held": signal(500, seed=2)}} | options
    return dxgb.train(client, {}, *chunked(FEATURES, LABELS), **options)


def losing_margins_after(rounds):
    def wrap(grow):
        def losing(grower, number):
            if grower.grown == rounds:
                grower._matrix.set_base_margin(np.empty(0))
            grow(grower, number)

        return losing

    return wrap


def test_margins_that_one_rank_loses_end_the_run_at_once(client):
    with (
        patched_on(client, list(client.nthreads())[-1:], Grower, "grow", losing_margins_after(1)),
        recorded_events() as events,
        pytest.raises(dxgb.ClusterError, match=f"a row of the training data.*{xgboost.__version__}"),
    ):
        train(client, num_boost_round=1000)
    assert len(of_kind(events, RoundFinished)) < 3


def test_margins_lost_later_leave_no_model_and_no_checkpoint(client, tmp_path):
    options = {"checkpoint": tmp_path, "callbacks": [paced(0.15)]}
    with (
        patched_on(client, None, Grower, "grow", losing_margins_after(2)),
        pytest.raises(dxgb.ClusterError, match="the training data") as caught,
    ):
        train(client, **options)
    assert getattr(caught.value, "model", None) is None
    assert not list(tmp_path.glob("*/*"))
    assert_same_model(train(client, **options), train(client), FEATURES)


def test_wrong_margins_from_the_old_model(client):
    def shifted(add):
        return lambda *arguments: add(*arguments) + np.float32(0.01)

    with (
        patched_on(client, None, margins, "add_margins", shifted),
        pytest.raises(dxgb.ClusterError, match="predicts a margin"),
    ):
        train(client)


def test_validation_on_other_margins_than_the_models(client):
    def stale(choose):
        return lambda validation, inputs: lambda grower: validation.margins

    with (
        patched_on(client, None, Validation, "_choose_advance", stale),
        pytest.raises(dxgb.ClusterError, match='the validation set "held"'),
    ):
        train(client)


def test_trees_lost_in_splicing(client):
    with (
        patch.object(Document, "append", lambda *_: None),
        pytest.raises(dxgb.ClusterError, match="predicts a margin"),
    ):
        train(client)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_the_check_holds_and_bites_at_any_scale(client, scale):
    labels = np.where(FEATURES[:, 0] > 2, LABELS * scale, 0)
    old = dxgb.train(client, {"eta": 1}, FEATURES, labels, sample_weight=np.arange(len(labels)) % 3)
    dxgb.train(client, {}, FEATURES, labels + scale, xgb_model=old)
    with patch.object(Document, "append", lambda *_: None), pytest.raises(dxgb.ClusterError):
        dxgb.train(client, {}, FEATURES, labels + scale, xgb_model=old)
