"""What the client needs to know of the partitions. Summaries merge in a tree on the workers."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
import pandas as pd

from dxgb.data import bins
from dxgb.data.block import Block, Digests
from dxgb.data.categories import FEW_TEXTS, are_dates, are_quantities_as_text, unite_names
from dxgb.data.fields import LABEL, QID, WEIGHT
from dxgb.data.schema import Array, Schema, unite
from dxgb.data.sparsity import Sparsity
from dxgb.errors import InputError, listing

_QUERY_CUTS = 64


@dataclass(frozen=True)
class Extent:
    """The size, digests, labels' range and queries of one partition."""

    rows: int
    nbytes: int
    entries: int  # values that are not missing
    digests: Digests
    paired: bool = True
    label_range: tuple[float, float] | None = None
    whole_labels: bool = True
    query_range: tuple[int, int] | None = None
    query_sample: tuple[int, ...] = ()
    query_cuts: tuple[int, ...] | None = None  # rows where a query starts, if its queries are in order


@dataclass(frozen=True, eq=False)
class Contents:
    """The columns, sketch and label totals of one or more partitions that have rows."""

    first: int  # the first of those partitions
    schema: Schema
    sparse: bool
    stores_zeros: bool  # although it is sparse
    sketch: bins.Sketch
    texts: Mapping[int, int]
    widths: Mapping[str, int]  # the fields, and the columns in each
    classes: pd.Index | None
    label_source: str
    label_sums: Array  # weighted, for each column of labels
    weight: float


@dataclass(frozen=True, eq=False)
class Summary:
    """What is known of a run of partitions: the extent of each, and their joint contents if any has rows."""

    extents: Sequence[Extent]
    found: Contents | None

    @property
    def contents(self) -> Contents:
        if self.found is None:
            raise InputError("The data has no rows. Check its path and its filters.")
        return self.found

    @cached_property
    def positions(self) -> list[int]:
        """Where each partition starts among all rows, and last the number of rows."""
        return list(accumulate((extent.rows for extent in self.extents), initial=0))

    @property
    def rows(self) -> int:
        return self.positions[-1]

    @property
    def sparsity(self) -> Sparsity:
        if not self.contents.sparse:
            return Sparsity.DENSE
        return Sparsity.STORED_ZEROS if self.contents.stores_zeros else Sparsity.SPARSE

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr([(e.rows, e.digests.rows) for e in self.extents]).encode()).hexdigest()


def summarise(block: Block, points: int) -> Summary:
    """Return the summary of one block.

    With `points=0` its sketch is empty, which suits validation data, since that needs no bins.
    """
    if not block.rows:
        return Summary([Extent(0, 0, 0, Digests(0, 0), block.paired)], None)
    values, fields = block.values(), block.read_fields()
    labels, weights, queries = fields.get(LABEL), fields.get(WEIGHT), fields.get(QID)
    extent = Extent(
        rows=block.rows,
        nbytes=block.nbytes,
        entries=values.nnz if block.sparse else values.size - np.count_nonzero(np.isnan(values)),
        digests=block.digests,
        paired=block.paired,
        label_range=None if labels is None else (float(labels.min()), float(labels.max())),
        whole_labels=labels is None or bool((labels == np.floor(labels)).all()),
        query_range=None if queries is None else (int(queries.min()), int(queries.max())),
        query_sample=() if queries is None else tuple(_sample(queries).tolist()),
        query_cuts=None if queries is None else _query_cuts(queries),
    )
    row_weights = np.ones(block.rows) if weights is None else weights.astype(np.float64)
    targets = np.empty((block.rows, 0)) if labels is None else labels.reshape(block.rows, -1)
    contents = Contents(
        first=block.partition,
        schema=block.schema,
        sparse=block.sparse,
        stores_zeros=block.sparse and not values.data.all(),
        sketch=bins.sketch(values, weights, points) if points else bins.sketch(values[:0], None, 0),
        texts=block.texts,
        widths={name: array.size // block.rows for name, array in fields.items()},
        classes=block.classes,
        label_source=block.label_source,
        label_sums=(targets * row_weights[:, None]).sum(axis=0),
        weight=float(row_weights.sum()),
    )
    return Summary([extent], contents)


def merge(summaries: Sequence[Summary], points: int) -> Summary:
    """Combine the summaries of consecutive partitions, and raise if their columns or labels disagree."""
    extents = [extent for summary in summaries for extent in summary.extents]
    parts = [summary.found for summary in summaries if summary.found is not None]
    if not parts or not all(extent.paired for extent in extents):
        return Summary(extents, None)
    head = parts[0]
    schema, classes, texts = head.schema, head.classes, Counter(head.texts)
    for part in parts[1:]:
        _check_alike(head, part)
        schema = unite(schema, part.schema, f"Partition {part.first}")
        classes = None if classes is None else unite_names(classes, part.classes, "the labels")
        texts.update(part.texts)
    contents = Contents(
        first=head.first,
        schema=schema,
        sparse=head.sparse,
        stores_zeros=any(part.stores_zeros for part in parts),
        sketch=bins.merge([part.sketch for part in parts], points),
        texts=texts,
        widths=head.widths,
        classes=classes,
        label_source=head.label_source,
        label_sums=np.sum([part.label_sums for part in parts], axis=0),
        weight=sum(part.weight for part in parts),
    )
    return Summary(extents, contents)


def check_trainable(contents: Contents, old: Schema | None = None) -> None:
    """Raise an `InputError` if the data's columns or weights are unfit for training.

    `old` is the schema of the model that a warm start continues.
    """
    schema = contents.schema
    if not schema.width:
        raise InputError("The data has no feature columns. Pass at least one beside the labels.")
    if not contents.weight:
        raise InputError("Every weight is zero, so there is nothing to learn from. Check the weights.")
    if repeated := [name for name, count in Counter(schema.names or ()).items() if count > 1]:
        raise InputError(f"Several columns are named {listing(repeated)}. Give each its own name.")
    if odd := [name for name in schema.names or () if set(name) & set("[]<") or "\\u" in name]:
        raise InputError(f"XGBoost allows no [, ], < or \\u in a column's name. Rename {listing(odd)}.")
    _check_no_dates(schema, old)
    for index, filled in contents.texts.items():
        if are_quantities_as_text(names := schema.categories[index]):
            raise InputError(
                f"The text in {schema.column(index)} is numbers, such as {listing(names[:2])}; Dask turns "
                "decimals and other objects into text. Cast the column to float, or give it the category "
                "dtype to use its values as names."
            )
        if (distinct := len(names)) > max(FEW_TEXTS, 0.8 * filled):
            raise InputError(
                f"The text in {schema.column(index)} has {distinct:,} different values in {filled:,} rows, "
                "like an id or free text. Drop the column, convert it to numbers if it holds numbers, "
                "or give it the category dtype to use it as it is."
            )


def _check_no_dates(schema: Schema, old: Schema | None) -> None:
    """Refuse categories that are dates, unless the old model has that column already and so needs it."""
    learnt = (
        {old.column(index) for index, names in old.categories.items() if are_dates(names)} if old else set()
    )
    for index, names in schema.categories.items():
        if schema.column(index) not in learnt and are_dates(names):
            raise InputError(
                f"The names in {schema.column(index)} are dates, such as {listing(names[:2])}, which trees "
                "cannot split on and no later row will have. Replace the column with numbers, such as its "
                "month and weekday, or drop it. Mind that Dask makes a column of folders named like date=."
            )


def _check_alike(head: Contents, part: Contents) -> None:
    for differs, what in (
        (head.sparse != part.sparse, "is sparse and the other is dense"),
        ((head.classes is None) != (part.classes is None), "has text labels and the other has numbers"),
        (head.widths != part.widths, "has more columns of labels or margins than the other"),
    ):
        if differs:
            raise InputError(f"Of partitions {head.first} and {part.first}, one {what}. Make them alike.")


def _query_cuts(queries: Array) -> tuple[int, ...] | None:
    if (queries[1:] < queries[:-1]).any():
        return None
    starts = np.unique(np.searchsorted(queries, _sample(queries)))
    return (*starts.tolist(), len(queries))


def _sample(queries: Array) -> Array:
    return queries[:: -(-len(queries) // _QUERY_CUTS)]
