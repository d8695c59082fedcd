"""Search for XGBoost's parameters with Optuna, on data that the workers read and bin once.

pip install optuna
python examples/optuna_search.py [--trials 20] [--scheduler tcp://host:8786]
"""

import argparse

import dask.array as da
import optuna
from distributed import Client
from sklearn.datasets import make_classification

import dxgb


def search(client: Client, train: dxgb.Dataset, valid: dxgb.Dataset, trials: int) -> optuna.Study:
    def objective(trial: optuna.Trial) -> float:
        # max_bin stays as it is: another value would bin the data again.
        params = {
            "objective": "binary:logistic",
            "max_depth": trial.suggest_int("max_depth", 2, 8),
            "learning_rate": trial.suggest_float("learning_rate", 0.05, 0.5, log=True),
            "min_child_weight": trial.suggest_float("min_child_weight", 0.5, 20, log=True),
            "subsample": trial.suggest_float("subsample", 0.5, 1),
        }
        model = dxgb.train(
            client, params, train, num_boost_round=100, eval_set=[valid], early_stopping_rounds=5
        )
        trial.set_user_attr("rounds", model.best_iteration + 1)
        return model.best_score

    study = optuna.create_study(direction="minimize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=trials)
    return study


def main() -> None:
    parser = argparse.ArgumentParser(description="Search for XGBoost's parameters with Optuna.")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--scheduler", help="a Dask scheduler's address; by default, two local workers")
    options = parser.parse_args()

    features, labels = make_classification(10_000, n_features=12, n_informative=6, random_state=0)
    X, y = da.from_array(features, chunks=(2_000, -1)), da.from_array(labels, chunks=2_000)
    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        Client(options.scheduler) if options.scheduler else Client(**local) as client,
        dxgb.Dataset(X[:8_000], y[:8_000]) as train,
        dxgb.Dataset(X[8_000:], y[8_000:]) as valid,
    ):
        best = search(client, train, valid, options.trials).best_trial
    print(f"log loss {best.value:.4f} after {best.user_attrs['rounds']} rounds with {best.params}")


if __name__ == "__main__":
    main()
