"""Seeded data, made on the workers."""

import dask
import dask.array as da
import numpy as np
from distributed import wait


def block(rows, columns, seed, drift=0.0):
    """Features of mixed shapes, and a noisy score that depends on a dozen of them."""
    random = np.random.default_rng(seed)
    features = random.standard_normal((rows, columns), np.float32) + np.float32(drift)
    a, b, c, d, *rest = features.T[:12]
    score = a * b + np.sin(2 * c) + np.abs(d) - 0.8 + sum(x / (n + 2) for n, x in enumerate(rest))
    features[:, 1::3] = np.exp(features[:, 1::3])
    return features, (score + random.standard_normal(rows)).astype(np.float32)


def binary(rows, columns, seed, drift=0.0):
    features, score = block(rows, columns, seed, drift)
    return features, (score > 0).astype(np.float32)


def classes(rows, columns, seed):
    features, score = block(rows, columns, seed)
    return features, np.digitize(score, [-1.5, -0.5, 0.5, 1.5]).astype(np.float32)


def persisted(client, make, rows, columns, parts=8, workers=None, seed=0, pinned=True, **options):
    """The arrays that `make` returns, in `parts` partitions dealt out to `workers` in turn.

    Dask can compute them again on another worker only if they are not `pinned`.
    """
    workers, size = workers or sorted(client.nthreads()), rows // parts
    samples = make(20, columns, 0, **options)
    made = [dask.delayed(make, nout=len(samples))(size, columns, (seed, n), **options) for n in range(parts)]
    held = [None] * parts
    for turn, worker in enumerate(workers):
        mine = made[turn :: len(workers)]
        futures = client.compute(
            [item for part in mine for item in part], workers=[worker], allow_other_workers=not pinned
        )
        held[turn :: len(workers)] = [
            futures[n : n + len(samples)] for n in range(0, len(futures), len(samples))
        ]
    arrays = []
    for index, sample in enumerate(samples):
        name = f"data-{held[0][index].key}"
        graph = {(name, n, *[0] * (sample.ndim - 1)): part[index] for n, part in enumerate(held)}
        arrays.append(
            da.Array(graph, name, ((size,) * parts, *((n,) for n in sample.shape[1:])), meta=sample[:0])
        )
    arrays = client.persist(arrays)
    wait(arrays)
    return arrays
