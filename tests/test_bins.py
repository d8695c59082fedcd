from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from dxgb.data import bins
from dxgb.data.schema import Schema
from dxgb.model.metrics import auc

RANDOM = np.random.default_rng(0)


def cuts(values, parts=1, max_bin=256, weights=None):
    """XGBoost's cut points for each column, from dxgb's edges."""
    points, rows = bins.resolution(max_bin), np.array_split(np.arange(values.shape[0]), parts)
    sketches = [
        bins.sketch(values[part], None if weights is None else weights[part], points) for part in rows
    ]
    width = values.shape[1]
    table = bins.edge_table(bins.merge(sketches, points), max_bin, Schema(width), range(width))
    bounds, found = xgboost.QuantileDMatrix(table, max_bin=max_bin, nthread=1).get_quantile_cut()
    # The first of a column is a lower bound and the last lies beyond its largest value.
    columns = [found[start + 1 : stop - 1] for start, stop in pairwise(bounds)]
    for index, column in enumerate(columns):
        np.testing.assert_array_equal(column, np.sort(table[:, [index]].data)[1:])
    return columns


def column(*parts):
    return np.concatenate(parts).astype(np.float32)[:, None]


@given(
    st.lists(
        st.one_of(st.floats(-1e6, 1e6, width=32, allow_subnormal=False), st.just(np.nan)),
        min_size=1,
        max_size=60,
    ),
    st.integers(1, 5),
    st.booleans(),
)
def test_few_values_each_get_a_bin(values, parts, weighted):
    values = column(values, [7.0])
    weights = np.linspace(0.001, 900, len(values), dtype=np.float32) if weighted else None
    np.testing.assert_array_equal(
        cuts(values, parts, 64, weights)[0], np.unique(values[~np.isnan(values)])[1:]
    )


@pytest.mark.parametrize("parts", [1, 7, 300])
@pytest.mark.parametrize("ordered", [False, True])
def test_bins_hold_even_shares(parts, ordered):
    values = column(RANDOM.lognormal(size=100_000))
    values = np.sort(values, axis=0) if ordered else values
    counts = np.bincount(np.searchsorted(cuts(values, parts)[0], values[:, 0], "right"))
    assert len(counts) >= 250
    assert counts.max() < 1.4 * 100_000 / 256


def test_weights_move_the_edges_as_repeated_rows_would():
    values = column(RANDOM.random(50_000))
    weights = np.where(values[:, 0] < 0.5, 9, 1).astype(np.float32)
    assert np.mean(cuts(values, 4, weights=weights)[0] < 0.5) == pytest.approx(0.9, abs=0.01)


def test_a_common_value_has_its_own_bin_and_leaves_the_others_to_the_rest():
    values = RANDOM.permutation(column(np.zeros(200_000), RANDOM.normal(size=3000)))
    (found,) = cuts(values, 5)
    assert len(found) > 240
    places = np.searchsorted(found, values[:, 0], "right")
    assert np.count_nonzero(places == np.searchsorted(found, 0, "right")) == 200_000


def test_sparse_values_give_the_edges_of_dense_ones_with_nans():
    sparse = scipy.sparse.random(3000, 6, 0.2, "csr", np.float32, RANDOM)
    dense = np.where(sparse.toarray() == 0, np.nan, sparse.toarray())
    for ours, theirs in zip(cuts(sparse, 3), cuts(dense, 3), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@given(
    st.lists(
        st.tuples(st.sampled_from([0.0, 1e-45, 3e-45, 1e-9, 0.25, 0.5, 1.0]), st.booleans()), max_size=40
    )
)
def test_auc_equals_scikit_learns_with_ties(rows):
    predictions, labels = zip(*rows, (0.25, True), (0.5, False), strict=True)
    predictions = np.array(predictions, np.float32)
    assert auc(predictions, np.array(labels)) == pytest.approx(roc_auc_score(labels, predictions))
