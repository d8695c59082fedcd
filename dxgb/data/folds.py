"""Which rows each fold of a cross-validation tests. The rows and the seed decide, never the workers."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
from dask.task_spec import TaskRef
from distributed import Client

from dxgb.data.bins import run_starts
from dxgb.data.block import Block, fields_in, join, scramble
from dxgb.data.fields import GROUP, LABEL, QID
from dxgb.data.graphs import Graph, identity
from dxgb.data.schema import Array, Schema
from dxgb.data.summary import Summary
from dxgb.data.survey import Survey, references
from dxgb.errors import InputError

_BUCKETS = 2**18  # groups are hashed into these, so that the client's memory does not grow with them


@dataclass(frozen=True)
class Folding:
    """The folds that the user asked for."""

    count: int
    seed: int = 0
    shuffle: bool = True
    stratified: bool = False
    time_ordered: bool = False


class Rule(Protocol):
    """A way to assign the rows of one partition to folds."""

    def __call__(self, block: Block) -> Array:
        """Return the fold that tests each row, or -1 if none does, with shape (rows,)."""


@dataclass(frozen=True)
class Split:
    """A data set's division into folds, as one rule for each partition that has rows."""

    folding: Folding
    rules: Sequence[Rule]

    def blocks(
        self, graph: Graph, found: Survey, fold: int, classes: pd.Index | None, *, testing: bool
    ) -> list[TaskRef]:
        """Add the tasks that cut one fold's training or test rows out of the whole, with these classes."""
        compare = np.equal if testing else np.less if self.folding.time_ordered else np.not_equal
        schema = graph.add(identity, found.summary.contents.schema)
        shared = self.rules[0] if isinstance(self.rules[0], ByGroup) else None
        table = shared and graph.add(identity, shared)
        return [
            graph.add(fold_rows, block, table or rule, compare, fold, schema, classes)
            for block, rule in zip(_filled(found), self.rules, strict=True)
        ]


@dataclass(frozen=True)
class ByPosition:
    """The rule that assigns rows to folds by their position in the whole data set."""

    folding: Folding
    first: int  # the partition's first row, among all rows
    total: int

    def __call__(self, block: Block) -> Array:
        rows = np.arange(block.rows)
        if QID in block.fields.names:  # a query goes where its first row does
            starts = run_starts(block.fields.read(QID))
            rows = np.repeat(starts, np.diff(starts, append=block.rows))
        return deal(self.first + rows, self.total, self.folding)


@dataclass(frozen=True)
class ByClass:
    """The rule for stratified folds: each class's rows are dealt out separately."""

    folding: Folding
    classes: pd.Index | None
    before: pd.Series  # by label, its rows in earlier partitions
    totals: pd.Series

    def __call__(self, block: Block) -> Array:
        labels = pd.Series(fields_in(block, self.classes)[LABEL])
        kinds = self.totals.index.get_indexer(labels)
        places = self.before.to_numpy()[kinds] + labels.groupby(kinds).cumcount().to_numpy()
        return deal(places, self.totals.to_numpy()[kinds], self.folding, kinds)


@dataclass(frozen=True)
class ByGroup:
    """The rule that keeps each group or query in one fold, by the bucket that its id hashes to."""

    seed: int
    folds: Array  # by bucket

    def __call__(self, block: Block) -> Array:
        return np.asarray(self.folds[_buckets(block, self.seed)])


async def split(client: Client, found: Survey, folding: Folding) -> Split:
    """Choose the rules for the folds, counting classes or groups on the workers if that is needed."""
    summary = found.summary
    widths = summary.contents.widths
    if summary.rows < folding.count + folding.time_ordered:
        raise InputError(f"{summary.rows} rows are too few for {folding.count} folds. Lower nfold.")
    if folding.time_ordered and found.regrouped:
        raise InputError(
            "Time-ordered folds follow the rows' order, which was lost in bringing each query together. "
            "Number the queries in time order, sort the rows by them, and keep each in one partition."
        )
    if folding.stratified:
        return Split(folding, await _by_class(client, found, folding))
    if GROUP in widths or (QID in widths and folding.shuffle and not folding.time_ordered):
        return Split(folding, [await _by_group(client, found, folding)] * len(_filled(found)))
    firsts = [first for first, extent in zip(summary.positions, summary.extents, strict=False) if extent.rows]
    return Split(folding, [ByPosition(folding, first, summary.rows) for first in firsts])


def deal(places: Array, total: Array | int, folding: Folding, kinds: Array | int = 0) -> Array:
    """Return the fold of each row at `places` among `total` rows, in the shape of `places`.

    The folds' sizes differ by one row at most. Each of `kinds` is a series of its own, with its own places.
    """
    count = folding.count
    if folding.time_ordered:  # as scikit-learn's TimeSeriesSplit
        return np.asarray(np.maximum(-1, count - 1 - (total - 1 - places) // (total // (count + 1))))
    if not folding.shuffle:  # as numpy.array_split
        size, longer = np.divmod(total, count)
        return np.asarray(
            np.maximum(places // (size + 1), (places - longer) // np.maximum(size, 1) * (size > 0))
        )
    # Every `count` rows in a row go one to each fold, in an order drawn from their place.
    hand, card = np.divmod(places, count)
    key = scramble(scramble(_key(folding.seed) + np.uint64(kinds)) + hand.astype(np.uint64))
    own = scramble(key + card.astype(np.uint64))
    return np.asarray(sum(scramble(key + np.uint64(other)) < own for other in range(count)))


def balance(sizes: Array, count: int) -> Array:
    """Return the fold of each group, with shape (groups,).

    The largest group goes first, and each goes to the fold with the fewest rows so far.
    """
    loads = [(0, fold) for fold in range(count)]
    folds = np.empty(len(sizes), np.int32)
    for group in np.argsort(-sizes, stable=True):
        rows, folds[group] = loads[0]
        heapq.heapreplace(loads, (rows + int(sizes[group]), loads[0][1]))
    return folds


def fold_rows(
    block: Block, rule: Rule, compare: np.ufunc, fold: int, schema: Schema, classes: pd.Index | None
) -> Block:
    """Return the rows of a block that one fold trains or tests on.

    The result has the whole data's categories and classes, although this fold may lack some.
    """
    part = block.take(compare(rule(block), fold))
    return (
        join([part], block.partition, schema, classes) if schema.categories or classes is not None else part
    )


def count_labels(block: Block, classes: pd.Index | None) -> pd.Series:
    return pd.Series(fields_in(block, classes)[LABEL]).value_counts()


def count_groups(block: Block, seed: int) -> pd.Series:
    return pd.Series(_buckets(block, seed)).value_counts()


def add_counts(counts: Sequence[pd.Series]) -> pd.Series:
    return pd.concat(counts).groupby(level=0).sum()


async def _by_class(client: Client, found: Survey, folding: Folding) -> list[ByClass]:
    _check_stratifiable(found.summary)
    graph, classes = Graph(), found.summary.contents.classes
    tasks = [graph.add(count_labels, block, classes) for block in _filled(found)]
    counts = await client.gather(graph.submit(client, tasks))
    totals = add_counts(counts)
    if totals.max() < folding.count:
        raise InputError(
            f"No class has more than {totals.max()} rows, too few for {folding.count} stratified folds. "
            "Lower nfold, or leave out stratified=True."
        )
    rules, before = [], totals * 0
    for count in counts:
        rules.append(ByClass(folding, classes, before, totals))
        before = before + count.reindex(totals.index, fill_value=0)
    return rules


def _check_stratifiable(summary: Summary) -> None:
    if summary.contents.widths.get(LABEL) != 1 or not all(e.whole_labels for e in summary.extents):
        raise InputError(
            "Stratified folds need one column of classes, and the labels are not that. "
            "Leave out stratified=True."
        )


async def _by_group(client: Client, found: Survey, folding: Folding) -> ByGroup:
    graph = Graph()
    total = graph.reduce(
        add_counts, [graph.add(count_groups, block, folding.seed) for block in _filled(found)]
    )
    sizes = (await graph.submit(client, [total])[0]).sort_index()
    if len(sizes) < folding.count:
        raise InputError(
            f"{len(sizes)} groups or queries are too few for {folding.count} folds. Lower nfold."
        )
    folds = np.zeros(_BUCKETS, np.min_scalar_type(folding.count))
    folds[sizes.index] = balance(sizes.to_numpy(), folding.count)
    return ByGroup(folding.seed, folds)


def _buckets(block: Block, seed: int) -> Array:
    names = block.fields.names
    groups = block.fields.read(GROUP if GROUP in names else QID)
    if QID in names and not np.isin(run_starts(groups), run_starts(block.fields.read(QID))).all():
        raise InputError(
            "The rows of one query are in several groups, so the folds would split it. "
            "Give all rows of a query the same group."
        )
    return (scramble(groups.view(np.uint64) + _key(seed)) % np.uint64(_BUCKETS)).astype(np.intp)


def _key(seed: int) -> Array:
    return scramble(np.array([seed % 2**63]))


def _filled(found: Survey) -> list[TaskRef]:
    return references([b for b, e in zip(found.blocks, found.summary.extents, strict=True) if e.rows])
