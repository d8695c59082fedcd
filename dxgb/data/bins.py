"""Bin edges from all rows: sort each partition's columns, keep a few points of each, and merge.

The result depends on the partitions and their order alone, never on where they were summarised.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from dxgb.data.schema import Array, Schema, Values

_SORTED_CELLS = 2**21
_SIGN = np.uint32(2**31)


@dataclass(frozen=True, eq=False)
class Sketch:
    """Points ordered by column, then value. Each carries the weight of the rows up to the next one.

    A column's smallest and largest values are always among its points.
    """

    columns: Array
    values: Array
    weights: Array


def resolution(max_bin: int) -> int:
    """Points to keep for each column, enough that merging blurs the edges by a fraction of a bin."""
    return 4 * max(256, max_bin)


def sketch(values: Values, weights: Array | None, points: int) -> Sketch:
    if weights is not None and not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]
    if not all(values.shape):
        return Sketch(np.empty(0, np.int32), np.empty(0, np.float32), np.empty(0))
    if scipy.sparse.issparse(values):
        cells = np.ones(len(values.data)) if weights is None else np.repeat(weights, np.diff(values.indptr))
        filled = ~np.isnan(values.data)
        unordered = Sketch(values.indices[filled], values.data[filled], cells[filled].astype(np.float64))
        return prune(_ordered(unordered, in_runs=False), points)
    step = max(1, _SORTED_CELLS // len(values))
    starts = range(0, values.shape[1], step)
    return _concatenate([_sketch_dense(values[:, i : i + step], weights, i, points) for i in starts])


def merge(sketches: Sequence[Sketch], points: int) -> Sketch:
    if len(sketches) == 1:
        return sketches[0]
    return prune(_ordered(_concatenate(sketches), in_runs=True), points)


def prune(sketch: Sketch, points: int) -> Sketch:
    """At most `points` for each column, at even steps of weight. A column with fewer keeps them all."""
    starts = run_starts(sketch.columns)
    counts = np.diff(starts, append=len(sketch.columns))
    if not (counts > points).any():
        return sketch
    # A common value counts for two steps: it gets a bin to itself and leaves the other bins to the rest.
    shares = sketch.weights
    step = np.add.reduceat(shares, starts) / (points - 1)
    for _ in range(8):
        if (np.maximum.reduceat(shares, starts) <= 2.1 * step)[counts > points].all():
            break
        shares = np.minimum(shares, np.repeat(2 * step, counts))
        step = np.add.reduceat(shares, starts) / (points - 1)
    shares = shares / np.repeat(step, counts)
    ends = np.cumsum(shares)
    middles = ends - shares / 2 - np.repeat(ends[starts] - shares[starts], counts)
    keep = np.repeat(counts <= points, counts)
    keep[run_starts(np.clip(middles, 0, points - 2).astype(np.int32))] = True
    keep[starts] = keep[starts + counts - 1] = True
    kept = np.flatnonzero(keep)
    return Sketch(sketch.columns[kept], sketch.values[kept], np.add.reduceat(sketch.weights, kept))


def edge_table(sketch: Sketch, max_bin: int, schema: Schema, sources: Sequence[int]) -> Values:
    """A sparse table whose columns hold each bin's smallest value. XGBoost cuts at exactly those.

    `sources` gives, for each column of `schema`, its place in the sketch.
    """
    edges = prune(sketch, max_bin)
    places = np.empty(schema.width, np.int32)
    places[np.asarray(sources)] = np.arange(schema.width)
    columns, values = places[edges.columns], edges.values
    # XGBoost gives each code up to the largest a bin, so that one is all it needs to see.
    named = np.fromiter(schema.categories, np.int32)
    numeric = ~np.isin(columns, named)
    largest = np.array([len(names) - 1 for names in schema.categories.values()], np.float32)
    columns, values = np.append(columns[numeric], named), np.append(values[numeric], largest)
    starts = run_starts(columns)
    rows = np.arange(len(columns)) - np.repeat(starts, np.diff(starts, append=len(columns)))
    return scipy.sparse.csr_matrix((values, (rows, columns)), shape=(rows.max(initial=0) + 1, schema.width))


def _sketch_dense(values: Array, weights: Array | None, first_column: int, points: int) -> Sketch:
    columns = np.array(values.T, order="C")
    ordered_weights = None
    if weights is None:
        columns.sort(axis=1)
    else:
        order = np.argsort(columns, axis=1)
        columns, ordered_weights = np.take_along_axis(columns, order, axis=1), weights[order]
    filled = ~np.isnan(columns)
    is_new = filled.copy()
    is_new[:, 1:] &= columns[:, 1:] != columns[:, :-1]
    counts = np.array([np.count_nonzero(row) for row in filled])
    # Where most values differ, every n-th will do, and the others need never be looked at.
    distinct = np.array([np.count_nonzero(row) for row in is_new])
    smooth = (distinct > np.maximum(points, counts // 2)) & (weights is None)
    is_new[smooth] = False
    for index in np.flatnonzero(smooth):
        picks = np.linspace(0, counts[index] - 1, points).astype(np.intp)
        is_new[index, np.searchsorted(columns[index, : counts[index]], columns[index, picks])] = True
    places = np.flatnonzero(is_new)
    owners, rows = np.divmod(places, columns.shape[1])
    if ordered_weights is None:
        ends = np.minimum(np.append(places[1:], columns.size), places - rows + counts[owners])
        mass = (ends - places).astype(np.float64)
    else:
        mass = _sum_runs((ordered_weights * filled).ravel().astype(np.float64), places)
    return prune(Sketch((owners + first_column).astype(np.int32), columns.ravel()[places], mass), points)


def _ordered(sketch: Sketch, *, in_runs: bool) -> Sketch:
    """Sort the points and add up those that are the same."""
    bits = (sketch.values + np.float32(0)).view(np.uint32)  # adding zero turns -0.0 into 0.0
    keys = sketch.columns.astype(np.uint64) << np.uint64(32) | np.where(bits & _SIGN, ~bits, bits | _SIGN)
    order = np.argsort(keys, stable=in_runs)  # the stable sort merges sorted runs quickly
    starts = run_starts(keys[order])
    firsts = order[starts]
    return Sketch(sketch.columns[firsts], sketch.values[firsts], _sum_runs(sketch.weights[order], starts))


def _concatenate(sketches: Sequence[Sketch]) -> Sketch:
    return Sketch(
        np.concatenate([sketch.columns for sketch in sketches]),
        np.concatenate([sketch.values for sketch in sketches]),
        np.concatenate([sketch.weights for sketch in sketches]),
    )


def run_starts(array: Array) -> Array:
    changed = np.ones(len(array), bool)
    changed[1:] = array[1:] != array[:-1]
    return np.flatnonzero(changed)


def _sum_runs(weights: Array, starts: Array) -> Array:
    return np.add.reduceat(weights, starts) if len(starts) else np.empty(0)
