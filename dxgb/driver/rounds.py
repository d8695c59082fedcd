"""The rounds that a run has finished: where its next attempt starts, and what its model is made of."""

from collections.abc import Sequence

import xgboost

from dxgb.events import EventLog, History, RoundFinished, add_scores
from dxgb.model import messages
from dxgb.model.document import from_bytes
from dxgb.model.old_model import StartingModel
from dxgb.model.verification import MarginSample, verify
from dxgb.protocol.assembly import assemble, describe
from dxgb.protocol.attempt import RankReport
from dxgb.protocol.plan import TrainingPlan
from dxgb.protocol.rounds import Segment, merge_segments


class FinishedRounds:
    """The client's copy of a run's new trees and scores. It outlives any worker."""

    def __init__(self, plan: TrainingPlan, old: StartingModel | None, log: EventLog) -> None:
        self.plan, self.old, self._log = plan, old, log
        self.segments: list[Segment] = []
        self.warnings: dict[str, None] = {}  # XGBoost's, each once
        self.replacement: bytes | None = (
            None  # the model that a callback returned in place of the trained one
        )
        self._samples: list[MarginSample] = []
        self._is_complete = not plan.rounds

    @property
    def count(self) -> int:
        return self.segments[-1].end if self.segments else 0

    @property
    def complete(self) -> bool:
        """Whether no round is left to do."""
        return self._is_complete or bool(self.segments and self.segments[-1].final)

    def mark_complete(self) -> None:
        """For ranks that have ended without a last segment, since they found no round left to do."""
        self._is_complete = True

    def add(self, segments: Sequence[Segment]) -> None:
        for segment in segments:
            for number in range(self.count, segment.end):
                offset = number - segment.first_round
                seconds = segment.seconds[offset] if segment.seconds else 0.0
                self._log.emit(RoundFinished(number, seconds, segment.scores[offset]))
            before = [kept for kept in self.segments if kept.first_round < segment.first_round]
            self.segments = [*(kept.up_to(segment.first_round) for kept in before), segment]
        if self.plan.native and segments:  # each holds the whole model, so only the last is needed
            self.segments = [merge_segments(self.segments, native=True)]

    def take(self, report: RankReport) -> None:
        self.add(report.segments)
        self.replacement = report.result.replacement or self.replacement
        self._samples += report.result.samples
        warnings = (text for text in report.messages if "WARNING:" in text)
        self.warnings |= dict.fromkeys(map(messages.plain_message, warnings))

    def resume_point(self) -> Segment | None:
        """All the rounds as one segment, for a new attempt. Its ranks will bring samples of their own."""
        self._samples = []
        return merge_segments(self.segments, self.plan.native) if self.segments else None

    def seconds_left(self) -> float:
        seconds = self.segments[-1].seconds if self.segments else ()
        return sum(seconds) / max(1, len(seconds)) * (self.plan.rounds - self.count)

    def history(self) -> History:
        history: History = {}
        for scores in [*segment.scores for segment in self.segments]:
            add_scores(history, scores)
        return history

    def model(self) -> xgboost.Booster | None:
        """The model so far, checked against the ranks' margins if they have finished."""
        if not self.segments and self.old is None:
            return None
        old, notes = (
            self.old.document if self.old else None,
            self.segments[-1].attributes if self.segments else {},
        )
        model = assemble(self.plan, old, [segment.model for segment in self.segments], notes)
        for sample in self._samples if self.complete else ():
            verify(model, sample)
        if self.replacement is None:
            return model
        model = from_bytes(self.replacement)
        return describe(self.plan, model, {name: str(value) for name, value in model.attributes().items()})
