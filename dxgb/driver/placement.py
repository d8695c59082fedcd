"""Which rows go to which rank: even shares, moving as few rows as possible. Pure."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from dxgb.data.block import RowRange

TOLERANCE = 1.1  # shares that differ by less stay where they are


@dataclass(frozen=True)
class Partition:
    """One partition's size, and the workers that hold its block."""

    rows: int
    holders: Collection[str]
    cuts: Sequence[int] | None = None  # if set, the only rows at which it may be split


Placement = dict[str, list[RowRange]]  # by worker, in the order of the ranks


def place(partitions: Sequence[Partition], workers: Sequence[str]) -> Placement:
    placement: Placement = {worker: [] for worker in workers}
    loads = dict.fromkeys(workers, 0)
    spare: list[RowRange] = []
    offsets = list(accumulate((partition.rows for partition in partitions), initial=0))
    # Those with one holder first, so that the copies of the others can even things out.
    for number, partition in sorted(enumerate(partitions), key=lambda item: len(item[1].holders)):
        rows = RowRange(number, 0, partition.rows, offsets[number])
        holder = min((h for h in partition.holders if h in loads), key=lambda h: (loads[h], h), default=None)
        if holder is not None and len(rows):
            placement[holder].append(rows)
            loads[holder] += len(rows)
        elif len(rows):
            spare.append(rows)
    if spare or max(loads.values()) > TOLERANCE * min(loads.values()):
        _even_out(placement, spare, partitions)
    return {worker: sorted(ranges) for worker, ranges in placement.items()}


def carry_over(previous: Mapping[str, list[RowRange]], workers: Sequence[str]) -> Placement | None:
    """With as many ranks as before, survivors keep their rows, and so their matrices."""
    if len(previous) != len(workers):
        return None
    orphans = (previous[worker] for worker in previous.keys() - set(workers))
    return {worker: previous[worker] if worker in previous else next(orphans) for worker in workers}


def _even_out(placement: Placement, spare: list[RowRange], partitions: Sequence[Partition]) -> None:
    total, count = sum(partition.rows for partition in partitions), len(placement)
    lacking = {}
    for index, (worker, held) in enumerate(list(placement.items())):
        placement[worker] = []
        quota = total * (index + 1) // count - total * index // count
        lacking[worker] = _fill(placement[worker], held, quota, partitions)
        spare += held
    for worker in placement:
        lacking[worker] = _fill(placement[worker], spare, lacking[worker], partitions)
    for rows in spare:  # left over only where queries could not be cut to size
        neediest = max(lacking, key=lacking.__getitem__)
        placement[neediest].append(rows)
        lacking[neediest] -= len(rows)


def _fill(share: list[RowRange], source: list[RowRange], wanted: int, partitions: Sequence[Partition]) -> int:
    """Move `wanted` rows from `source` to `share`. Returns how many are still lacking."""
    while wanted > 0 and source:
        rows = source.pop()
        cut = min(rows.stop, rows.start + wanted)
        if (cuts := partitions[rows.partition].cuts) is not None:
            cut = min((abs(row - cut), row) for row in cuts if rows.start <= row <= rows.stop)[1]
        if cut > rows.start:
            share.append(replace(rows, stop=cut))
            wanted -= cut - rows.start
        if cut < rows.stop:
            source.append(replace(rows, start=cut))
            break
    return wanted
