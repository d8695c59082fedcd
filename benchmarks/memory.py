"""Peak memory from lazy Parquet beside xgboost.dask, and training past the cluster's memory."""

import math
import tempfile
import warnings

import click
import dask.dataframe as dd
import pandas as pd
from xgboost import dask as peer

from benchmarks import data
from benchmarks.measure import connect, measure
from benchmarks.workflows import held_out, ours, theirs

CELLS_A_FILE = 3_500_000


def write(folder, nbytes, columns):
    """About `nbytes` of float64. Returns the MiB."""
    rows = CELLS_A_FILE // columns
    each = rows * (columns + 1) * 8
    for number in range(files := math.ceil(nbytes / each)):
        features, labels = data.binary(rows, columns, number)
        table = pd.DataFrame(features).add_prefix("f").assign(y=labels).astype("float64")
        table.to_parquet(f"{folder}/{number:04}.parquet", use_dictionary=False, compression=None)
    return files * each / 2**20


def with_peer(client, table, rounds):
    table = table.persist()  # else its features and labels are split differently
    return theirs(client, peer.DaskQuantileDMatrix(client, table.drop(columns="y"), table.y), rounds=rounds)


def with_dxgb(client, table, rounds):
    return ours(client, table, "y", rounds=rounds)


def run(name, train, folder, **cluster):
    """On new workers, which have trained once so that imports do not count."""
    with connect(**cluster) as client:
        table = dd.read_parquet(folder)
        train(client, table.partitions[:2].sample(frac=0.01), 1)
        workers = set(client.nthreads())
        model, seconds, peak = measure(client, lambda: train(client, table, 20))
        lost = len(workers - set(client.nthreads()))
        print(
            f"{name}: {peak:,.0f} MiB above idle, {seconds:.1f} s, AUC "
            f"{held_out(len(table.columns) - 1)(model):.4f}, {lost} workers lost"
        )


@click.command(help=__doc__)
@click.option(
    "--limit", default=800, help="Each of the two workers' memory limit in the second part, in MiB."
)
def main(limit):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        print(f"{write(folder, 900 * 10**6, 28):,.0f} MiB of float64 in 28 columns, 20 rounds")
        run("dxgb", with_dxgb, folder)
        run("xgboost.dask", with_peer, folder)
    with tempfile.TemporaryDirectory() as folder:
        size = write(folder, 3 * 2 * limit * 2**20, 100)
        print(f"{size:,.0f} MiB of float64 in 100 columns on two workers of {limit} MiB, 20 rounds")
        run("dxgb", with_dxgb, folder, memory_limit=f"{limit}MiB")


if __name__ == "__main__":
    main()
