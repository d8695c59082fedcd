"""Files that released versions of dxgb wrote, and the calls that wrote them.

`python -m tests.released FOLDER`, with a release on the path, writes that release's files. `0.1` holds those
of commit 30e2c55 on XGBoost 3.5.0, but for `signed-names.ubj`, which it wrote on XGBoost 3.2.0.
"""

import numpy as np
import pandas as pd
import xgboost

import dxgb

PARAMS = {"max_depth": 2, "eta": 0.5}


def table(day=0, towns=("Bergen", "Lima", "Oslo", "Pune")):
    """Made by arithmetic, since NumPy does not promise the same random numbers in each release."""
    row = np.arange(300) + 300 * day
    town, shop, price = row * 7 % 5, row * 11 % 3, row * 13 % 17
    return pd.DataFrame(
        {
            "town": pd.Series(np.array([*towns, None], object)[town], dtype=object),
            "shop": pd.Categorical(shop - 1),
            "price": price.astype(float),
            "y": np.array([3, 0, 1, 5, 2])[town] + 2.0 * shop + price / 8,
        }
    )


def squared_error(predictions, matrix):
    return predictions - matrix.get_label(), np.ones_like(predictions)


class Interrupt(xgboost.callback.TrainingCallback):
    def before_iteration(self, model, epoch, evals_log):
        if epoch == 3:
            raise InterruptedError


def checkpointed(client, folder, case, **options):
    """A call of six rounds whose checkpoint is in `folder/checkpoints/case`."""
    cases = {
        "cold": {"eval_set": [(table(1), "y")]},
        "warm": {"xgb_model": folder / "plain.ubj"},
        "objective": {"obj": squared_error},
        "missing": {"dmatrix_kwargs": {"missing": 0}},
    }
    options = {"checkpoint": folder / "checkpoints" / case, "num_boost_round": 6} | cases[case] | options
    return dxgb.train(client, PARAMS, table(), "y", **options)
