"""Finished rounds, as the first rank hands them to the client and as a checkpoint holds them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dxgb.events import Scores
from dxgb.model.document import Document, from_bytes, splice, to_bytes


@dataclass(frozen=True)
class Footprint:
    """What the user's code has done in a run. Only code that does the same resumes its checkpoint."""

    gradients: Sequence[float] = ()  # a custom objective's answer to fixed margins, as a few sums
    callbacks: Sequence[str] = ()  # their classes
    steering: Sequence[str] = ()  # of those, the ones that set parameters or stop early
    settings: str = ""  # a digest of the parameters that they set, round by round


@dataclass(frozen=True)
class Segment:
    """Finished rounds, from `first_round` on. It replaces any earlier report of those rounds."""

    first_round: int
    model: bytes  # only these rounds' trees, or the whole model if the plan is native
    scores: Sequence[Scores]
    seconds: Sequence[float] = ()
    attributes: Mapping[str, str] = field(default_factory=dict)  # set by callbacks and early stopping
    settings: Mapping[str, str] = field(default_factory=dict)  # parameters that callbacks have set
    final: bool = False  # no round follows
    footprint: Footprint | None = None  # dxgb 0.1 recorded none

    @property
    def end(self) -> int:
        return self.first_round + len(self.scores)

    def up_to(self, end: int) -> Segment:
        """Without the scores from round `end` on. Only a native plan's merged segment can reach that far."""
        count = end - self.first_round
        return (
            self
            if end >= self.end
            else replace(self, scores=self.scores[:count], seconds=self.seconds[:count])
        )


def merge_segments(segments: Sequence[Segment], native: bool) -> Segment:
    """One segment for several that follow each other."""
    first, last = segments[0], segments[-1]
    if first is last:
        return last
    documents = (Document.of(from_bytes(segment.model)) for segment in segments)
    model = last.model if native else to_bytes(splice(*documents).booster())
    scores = [scores for segment in segments for scores in segment.scores]
    seconds = [*segment.seconds for segment in segments] if all(s.seconds for s in segments) else ()
    return replace(last, first_round=first.first_round, model=model, scores=scores, seconds=seconds)
