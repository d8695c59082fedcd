"""Time and the client's memory by rows, a large old model, and planning for a large cluster."""

import random
import time

import psutil
import xgboost

from benchmarks import data
from benchmarks.measure import connect, measure
from benchmarks.workflows import ours
from dxgb.driver.placement import Partition, place
from dxgb.driver.sizing import Workload, choose_workers
from dxgb.model.document import Document
from dxgb.protocol.workers import WorkerInfo


def rows(client):
    for count in (400_000, 4_000_000):
        X, y = data.persisted(client, data.binary, count, 28, parts=count // 100_000)
        _, seconds, _ = measure(client, lambda X=X, y=y: ours(client, X, y, rounds=50, n_workers=2))
        print(
            f"{count:,} rows: {seconds:.1f} s, client at "
            f"{psutil.Process().memory_info().rss / 2**20:,.0f} MiB"
        )


def large_model(client):
    features, labels = data.block(50_000, 28, 0)
    seed = xgboost.train({"max_depth": 14, "eta": 0.001}, xgboost.QuantileDMatrix(features, labels), 4)
    document, more = Document.of(seed), Document.of(seed)
    for _ in range(100 * 2**20 // len(seed.save_raw())):
        document.append(more)
    old = document.booster()
    model, seconds, _ = measure(
        client,
        lambda: ours(
            client, features, labels, params={"max_depth": 6}, rounds=10, xgb_model=old, n_workers=2
        ),
    )
    same = (
        model.inplace_predict(features[:999], iteration_range=(0, old.num_boosted_rounds()))
        == old.inplace_predict(features[:999])
    ).all()
    print(
        f"10 rounds on a model of {len(old.save_raw()) / 2**20:.0f} MiB: {seconds:.1f} s, "
        f"old trees unchanged: {same}"
    )


def planning():
    choice = random.Random(0)
    workers = [WorkerInfo(f"worker-{n}", f"host-{n // 4}", 4, 2**34, "shared") for n in range(1000)]
    partitions = [
        Partition(choice.randrange(10**5), [choice.choice(workers[:700]).address]) for _ in range(100_000)
    ]
    total = sum(partition.rows for partition in partitions)
    began = time.perf_counter()
    choose_workers(workers, {}, Workload(total, 28 * total, True, 28, 28 * 256, 1, 6, 100, 112 * total), None)
    place(partitions, [worker.address for worker in workers])
    print(f"planning for 1,000 workers and 100,000 partitions: {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    planning()
    with connect() as client:
        ours(client, *data.binary(100, 28, 0), n_workers=2)
        rows(client)
        large_model(client)
