"""What the client tells the ranks of one attempt, and what they report back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from dxgb.data.block import RowRange
from dxgb.data.matrix import Storage
from dxgb.events import RankStatus
from dxgb.model.verification import MarginSample
from dxgb.protocol.plan import TrainingPlan
from dxgb.protocol.rounds import Segment

ShardId = tuple[str, str]  # a Dataset's token, and "training" or "validation"


@dataclass(frozen=True, kw_only=True)
class AttemptSpec:
    """One try at a run's remaining rounds: where it starts, and how its ranks hold their training matrix."""

    run: str
    number: int
    plan: TrainingPlan
    resumed: Segment | None  # the rounds that are finished already
    from_checkpoint: bool  # some of those were grown by another call
    storage: Storage
    disk_bytes: int  # that a rank needs for that storage
    reorder: bool  # whether a rank puts similar rows together

    @property
    def name(self) -> str:
        """Every message names its attempt, so that a late one reaches no later attempt."""
        return f"{self.run}-{self.number}"

    @property
    def first_round(self) -> int:
        return self.resumed.end if self.resumed else 0


@dataclass(frozen=True)
class ShardSpec:
    """The rows of one data set that one rank gets."""

    id: ShardId
    key: str  # changes with the rows, their encoding and the bins
    digests: Mapping[
        RowRange, int
    ]  # of each range's partition: of its order too, if the range is only a part


class Stage(IntEnum):
    """How far a rank has come."""

    QUEUED = 0
    PREPARING = 1
    READY = 2
    CONNECTED = 3
    ENDED = 4


@dataclass(frozen=True)
class RankResult:
    """How a rank ended."""

    error: bytes | None = None  # pickled; the cause of a failure, if it lies with this rank
    broken: str | None = None  # why the rank ended early, if the cause lies elsewhere
    replacement: bytes | None = None  # the model that a callback returned in place of the trained one
    samples: Sequence[MarginSample] = ()  # for the client to check the whole model with


@dataclass(frozen=True)
class RankReport:
    """What a rank has done since its last report."""

    stage: Stage
    status: RankStatus
    segments: Sequence[Segment]
    messages: Sequence[str]  # that XGBoost would have printed
    result: RankResult
