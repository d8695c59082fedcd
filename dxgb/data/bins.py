"""Bin edges from all rows: sort each partition's columns, keep a few points of each, and merge.

The result depends on the partitions and their order alone, never on where they were summarised.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy.sparse

from dxgb.data.schema import Array, Schema, Values

_SORTED_CELLS = 2**20
_MERGED_POINTS = 2**14
_SIGN = np.uint32(2**31)


@dataclass(frozen=True, eq=False)
class Sketch:
    """A weighted summary of each column's values, as three arrays of shape (points,).

    The points are ordered by column, then by value. Each carries the weight of the rows up to the next point.
    A column's smallest and largest values are always among its points.
    """

    columns: Array
    values: Array
    weights: Array


def resolution(max_bin: int) -> int:
    """The number of points to keep for each column.

    It is enough that merging blurs the edges by only a fraction of a bin.
    """
    return 4 * max(256, max_bin)


def sketch(values: Values, weights: Array | None, points: int) -> Sketch:
    """Summarise `values` (rows, columns), with `weights` (rows,), in at most `points` for each column."""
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
    """Combine sketches of the same columns into one, with at most `points` for each column."""
    if len(sketches) == 1:
        return sketches[0]
    # A few columns at a time, so that the work stays in the processor's cache.
    longest = max(sketches, key=lambda sketch: len(sketch.columns))
    bounds = np.unique(longest.columns[:: max(1, _MERGED_POINTS // len(sketches))])[1:]
    split = [_split(sketch, bounds) for sketch in sketches]
    groups = (_concatenate(parts) for parts in zip(*split, strict=True))
    return _concatenate([prune(_ordered(group, in_runs=True), points) for group in groups])


def prune(sketch: Sketch, points: int) -> Sketch:
    """Thin a sketch to at most `points` for each column, at even steps of weight.

    A column with fewer points keeps them all.

    A step is the column's weight over `points - 1`. The first point whose middle lies in each step is kept,
    as is the last point; each takes over the weight of those dropped after it. With `points=4`, a step is 3:

        value     10  20  30  40  50  60  70  80  90
        weight     1   1   1   1   1   1   1   1   1
        step       0   0   0   1   1   1   2   2   2
        kept       3   .   .   3   .   .   2   .   1
    """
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
    """Return a sparse table of shape (bins, columns) that holds each bin's smallest value.

    XGBoost cuts at exactly those values when it gets the table as a reference.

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
    if weights is None:
        columns.sort(axis=1)
    else:
        order = np.argsort(columns, axis=1)
        columns, weights = np.take_along_axis(columns, order, axis=1), weights[order]
    filled = ~np.isnan(columns)
    kept = filled.copy()
    kept[:, 1:] &= columns[:, 1:] != columns[:, :-1]
    counts = _count(filled)
    if weights is None and len(values) > points:
        # Where most values differ, every n-th will do.
        smooth = np.flatnonzero(_count(kept) > np.maximum(points, counts // 2))
        kept[smooth] = False
        kept[smooth[:, None], np.arange(points) * (counts[smooth, None] - 1) // (points - 1)] = True
    places = np.flatnonzero(kept)
    owners = np.repeat(np.arange(len(columns), dtype=np.int32), _count(kept))
    found = columns.ravel()[places]
    if not (differs := (found[1:] != found[:-1]) | (owners[1:] != owners[:-1])).all():
        places, owners, found = (array[np.append(True, differs)] for array in (places, owners, found))
    if weights is None:
        ends = (np.arange(len(columns)) * len(values) + counts)[owners]
        mass = np.subtract(np.minimum(np.append(places[1:], columns.size), ends), places, dtype=np.float64)
    else:
        mass = _sum_runs((weights * filled).ravel().astype(np.float64), places)
    return prune(Sketch(owners + np.int32(first_column), found, mass), points)


def _count(flags: Array) -> Array:
    """Count the true flags in each row: (rows, columns) to (rows,).

    For long rows, NumPy's own count along an axis is many times slower.
    """
    return np.bitwise_count(np.packbits(flags, axis=1)).sum(axis=1, dtype=np.int64)


def _ordered(sketch: Sketch, *, in_runs: bool) -> Sketch:
    """Sort the points and add up those that are the same."""
    bits = (sketch.values + np.float32(0)).view(np.uint32)  # adding zero turns -0.0 into 0.0
    keys = sketch.columns.astype(np.uint64) << np.uint64(32) | np.where(bits & _SIGN, ~bits, bits | _SIGN)
    order = np.argsort(keys, stable=in_runs)  # the stable sort merges sorted runs quickly
    starts = run_starts(keys[order])
    firsts = order[starts]
    return Sketch(sketch.columns[firsts], sketch.values[firsts], _sum_runs(sketch.weights[order], starts))


def _split(sketch: Sketch, columns: Array) -> list[Sketch]:
    bounds = [0, *np.searchsorted(sketch.columns, columns).tolist(), len(sketch.columns)]
    return [Sketch(sketch.columns[a:b], sketch.values[a:b], sketch.weights[a:b]) for a, b in pairwise(bounds)]


def _concatenate(sketches: Sequence[Sketch]) -> Sketch:
    return Sketch(
        np.concatenate([sketch.columns for sketch in sketches]),
        np.concatenate([sketch.values for sketch in sketches]),
        np.concatenate([sketch.weights for sketch in sketches]),
    )


def run_starts(array: Array) -> Array:
    """The positions at which each run of equal values starts. For [5, 5, 7, 5] they are [0, 2, 3]."""
    changed = np.ones(len(array), bool)
    changed[1:] = array[1:] != array[:-1]
    return np.flatnonzero(changed)


def _sum_runs(weights: Array, starts: Array) -> Array:
    return np.add.reduceat(weights, starts) if len(starts) else np.empty(0)
