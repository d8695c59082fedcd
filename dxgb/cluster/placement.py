"""Which rows go to which rank: even shares, moving as few rows as possible. Pure."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

TOLERANCE = 1.1  # shares that differ by less stay where they are


@dataclass(frozen=True, order=True)
class Piece:
    partition: int
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Partition:
    rows: int
    holders: Collection[str]
    cuts: Sequence[int] | None = None  # if set, the only rows at which it may be split


Placement = dict[str, list[Piece]]


def place(partitions: Sequence[Partition], workers: Sequence[str]) -> Placement:
    placement: Placement = {worker: [] for worker in workers}
    loads = dict.fromkeys(workers, 0)
    spare: list[Piece] = []
    # Those with one holder first, so that the copies of the others can even things out.
    for number, partition in sorted(enumerate(partitions), key=lambda item: len(item[1].holders)):
        piece = Piece(number, 0, partition.rows)
        holder = min((h for h in partition.holders if h in loads), key=lambda h: (loads[h], h), default=None)
        if holder is not None and piece.rows:
            placement[holder].append(piece)
            loads[holder] += piece.rows
        elif piece.rows:
            spare.append(piece)
    if spare or max(loads.values()) > TOLERANCE * min(loads.values()):
        _even_out(placement, spare, partitions)
    return {worker: sorted(pieces) for worker, pieces in placement.items()}


def carry_over(previous: Mapping[str, list[Piece]], workers: Sequence[str]) -> Placement | None:
    """With as many ranks as before, survivors keep their rows, and so their matrices."""
    if len(previous) != len(workers):
        return None
    orphans = (previous[worker] for worker in previous.keys() - set(workers))
    return {worker: previous[worker] if worker in previous else next(orphans) for worker in workers}


def _even_out(placement: Placement, spare: list[Piece], partitions: Sequence[Partition]) -> None:
    total, count = sum(partition.rows for partition in partitions), len(placement)
    lacking = {}
    for index, (worker, held) in enumerate(list(placement.items())):
        placement[worker] = []
        quota = total * (index + 1) // count - total * index // count
        lacking[worker] = _fill(placement[worker], held, quota, partitions)
        spare += held
    for worker in placement:
        lacking[worker] = _fill(placement[worker], spare, lacking[worker], partitions)
    for piece in spare:  # left over only where queries could not be cut to size
        neediest = max(lacking, key=lacking.__getitem__)
        placement[neediest].append(piece)
        lacking[neediest] -= piece.rows


def _fill(share: list[Piece], source: list[Piece], wanted: int, partitions: Sequence[Partition]) -> int:
    """Move `wanted` rows from `source` to `share`. Returns how many are still lacking."""
    while wanted > 0 and source:
        piece = source.pop()
        cut = min(piece.stop, piece.start + wanted)
        if (cuts := partitions[piece.partition].cuts) is not None:
            cut = min((abs(row - cut), row) for row in cuts if piece.start <= row <= piece.stop)[1]
        if cut > piece.start:
            share.append(Piece(piece.partition, piece.start, cut))
            wanted -= cut - piece.start
        if cut < piece.stop:
            source.append(Piece(piece.partition, cut, piece.stop))
            break
    return wanted
