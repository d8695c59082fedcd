"""The shards that a worker keeps between attempts, and between runs if the user keeps the `Dataset`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from dxgb.data.block import Block, RowRange
from dxgb.data.matrix import Matrix
from dxgb.data.schema import Array
from dxgb.data.shard import Shard
from dxgb.errors import ChangedDataError
from dxgb.protocol.attempt import ShardId, ShardSpec
from dxgb.protocol.plan import TrainingPlan
from dxgb.worker import allocator


@dataclass(eq=False)
class CachedShard:
    """A shard with what is costly to make again: its binned matrix, and some models' margins for its rows."""

    key: str
    shard: Shard
    matrix: Matrix | None = None
    margins: dict[str, Array | None] = field(default_factory=dict)  # by a model's tag


class ShardCache:
    """One worker's shard of each open data set."""

    def __init__(self) -> None:
        self.cached: dict[ShardId, CachedShard | None] = {}  # None while a rank has yet to make it

    def reserve(self, ids: Collection[ShardId], *, anew: bool) -> dict[ShardId, str]:
        """Keep these shards from now on. Returns the keys of those that are here already."""
        self.cached |= {id_: None if anew else self.cached.get(id_) for id_ in ids}
        return {id_: found.key for id_ in ids if (found := self.cached[id_])}

    def drop(self, tokens: Collection[str]) -> None:
        self.cached = {id_: found for id_, found in self.cached.copy().items() if id_[0] not in tokens}

    def get(self, spec: ShardSpec, blocks: Mapping[RowRange, Block], plan: TrainingPlan) -> CachedShard:
        """The shard that `spec` describes, made from `blocks` unless it is cached."""
        if (found := self.cached.get(spec.id)) and found.key == spec.key:
            return found
        del found
        self._keep(spec.id, None)
        allocator.give_back()  # what loading has left, before the matrix adds to it
        for rows, digest in spec.digests.items():
            if digest not in (blocks[rows].cut_from or blocks[rows].digests):
                raise ChangedDataError(f"partition {rows.partition} changed when it was computed again")
        ordered = {rows: blocks[rows] for rows in spec.digests}
        made = CachedShard(spec.key, Shard(ordered, plan.schema, plan.classes, plan.missing_codes))
        self._keep(spec.id, made)
        return made

    def _keep(self, id_: ShardId, shard: CachedShard | None) -> None:
        if id_ in self.cached:  # else its data set has been closed meanwhile
            self.cached[id_] = shard
