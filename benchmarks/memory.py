"""Peak memory from lazy Parquet beside xgboost.dask, and training past the cluster's memory."""

import tempfile
import warnings

import click
import dask.dataframe as dd
import numpy as np
import pandas as pd
from xgboost import dask as peer

from benchmarks import data
from benchmarks.measure import connect, measure
from benchmarks.workflows import held_out, ours, theirs

ROWS_A_FILE = 125_000


def write(folder, files, dtype):
    for number in range(files):
        features, labels = data.binary(ROWS_A_FILE, 28, number)
        table = pd.DataFrame(features).add_prefix("f").assign(y=labels).astype(dtype)
        table.to_parquet(f"{folder}/{number:04}.parquet", use_dictionary=False, compression=None)
    return files * ROWS_A_FILE * 29 * np.dtype(dtype).itemsize / 2**20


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
            f"{held_out(28)(model):.4f}, {lost} workers lost"
        )


@click.command(help=__doc__)
@click.option(
    "--limit", default=700, help="Each of the two workers' memory limit in the second part, in MiB."
)
def main(limit):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        print(f"{write(folder, 32, 'float64'):,.0f} MiB of float64, 20 rounds")
        run("dxgb", with_dxgb, folder)
        run("xgboost.dask", with_peer, folder)
    with tempfile.TemporaryDirectory() as folder:
        size = write(folder, -(-3 * 2 * limit * 2**20 // (ROWS_A_FILE * 29 * 8)), "float64")
        print(f"{size:,.0f} MiB of float64 on two workers of {limit} MiB, 20 rounds")
        run("dxgb", with_dxgb, folder, memory_limit=f"{limit}MiB")


if __name__ == "__main__":
    main()
