"""Small seeded data sets, and one-process XGBoost on them."""

import dask.array as da
import numpy as np
import pandas as pd
import xgboost

BINARY = {"objective": "binary:logistic", "max_depth": 4}
SAMPLED = BINARY | {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.8, "seed": 3}


def signal(rows=2000, seed=0, columns=5, levels=40):
    """Features, and a noisy function of them.

    With fewer `levels` than bins, dxgb and XGBoost cut at the same values and must grow the same trees.
    """
    random = np.random.default_rng(seed)
    features = random.normal(size=(rows, columns))
    if levels:
        features = np.round(features * levels / 8) / (levels / 8)
    target = features[:, 0] * features[:, 1] + features[:, 2] + random.normal(size=rows) / 2
    return features.astype(np.float32), target.astype(np.float32)


def binary(rows=2000, seed=0, **options):
    features, target = signal(rows, seed, **options)
    return features, (target > 0.3).astype(np.float32)


def frame(rows=2000, seed=0):
    features, target = signal(rows, seed)
    return pd.DataFrame(features, columns=list("abcde")).assign(y=target)


def chunked(*arrays, parts=8):
    size = -(-arrays[0].shape[0] // parts)
    return [da.from_array(array, chunks=(size, *array.shape[1:]), asarray=False) for array in arrays]


def oracle(params, features, labels, rounds=10, xgb_model=None, **fields):
    matrix = xgboost.DMatrix(features, labels, enable_categorical=True, **fields)
    return xgboost.train(params | {"nthread": 1}, matrix, rounds, xgb_model=xgb_model)


def margins(model, features):
    return model.predict(xgboost.DMatrix(features, enable_categorical=True), output_margin=True)


def assert_same_model(one, other, features, tolerance=1e-5):
    assert one.num_boosted_rounds() == other.num_boosted_rounds()
    np.testing.assert_allclose(margins(one, features), margins(other, features), atol=tolerance, rtol=0)
