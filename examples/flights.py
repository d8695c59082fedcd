"""Will a flight from New York arrive more than 15 minutes late? Train, warm-start and score.

The data is nycflights13 (CC0), compiled by Hadley Wickham from the US Bureau of Transportation Statistics.
"""

import logging
import sys
from importlib.metadata import distribution
from pathlib import Path

import pandas as pd
from distributed import Client, LocalCluster
from sklearn.metrics import roc_auc_score

import dxgb

PARAMS = {"objective": "binary:logistic", "eval_metric": "auc", "learning_rate": 0.05, "max_depth": 6}
WEATHER = ["temp", "humid", "wind_speed", "wind_gust", "precip", "pressure", "visib"]
# Only what is known before departure: the actual times and the departure delay would give the label away.
SCHEDULE = ["month", "sched_dep_time", "sched_arr_time", "distance", "carrier", "origin", "dest"]


def read_flights():
    """One row a flight, with its weather and aircraft. Text stays text and missing values stay missing."""
    folder = Path(distribution("nycflights13").locate_file("nycflights13/data"))
    flights, weather, planes = (
        pd.read_csv(next(folder.glob(f"{n}.csv*"))) for n in ("flights", "weather", "planes")
    )
    table = (
        flights.dropna(subset="arr_delay")
        .merge(weather[["origin", "time_hour", *WEATHER]], how="left")
        .merge(planes[["tailnum", "seats", "manufacturer"]], how="left")
    )
    weekday = pd.to_datetime(table[["year", "month", "day"]]).dt.day_of_week
    return table[[*SCHEDULE, *WEATHER, "seats", "manufacturer"]].assign(
        weekday=weekday, late=table.arr_delay > 15
    )


def main(output):
    output.mkdir(exist_ok=True)
    flights = read_flights()

    def months(first, last):
        return flights[flights.month.between(first, last)].drop(columns="month")

    december = months(12, 12)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with LocalCluster(n_workers=4, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        with dxgb.performance_report(output / "run.html"):
            old = dxgb.train(client, PARAMS, months(1, 6), "late", num_boost_round=40)
            options = {"xgb_model": old, "eval_set": {"December": (december, "late")}, "n_workers": 4}
            model = dxgb.train(client, PARAMS, months(7, 11), "late", num_boost_round=40, **options)
        for name, each in (("January to June", old), ("warm-started on July to November", model)):
            score = roc_auc_score(december.late, dxgb.predict(client, each, december))
            print(f"AUC in December, {name}: {score:.4f}")
    model.save_model(output / "flights.ubj")
    print(f"The model and the report are in {output}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo-output"))
