"""The client's record of the finished rounds: where a new attempt starts, and what checkpoints hold."""

import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import xgboost

from dxgb.boosting import attributes, compat
from dxgb.boosting.agreement import Agreement
from dxgb.boosting.checkpoint import CheckpointFolder
from dxgb.boosting.dictionary import codes_hidden_by
from dxgb.boosting.document import Document, from_bytes, to_bytes
from dxgb.boosting.job import History, Segment, add_scores, merge_segments
from dxgb.boosting.rerouting import treat_as_missing
from dxgb.boosting.verification import MarginSample, verify
from dxgb.errors import ClusterError
from dxgb.events import EventLog, Notice, RoundFinished

_SAVE_SECONDS = 3


class Ledger:
    def __init__(self, agreement: Agreement, folder: CheckpointFolder | None, log: EventLog) -> None:
        self._agreement, self._job, self._folder, self._log = agreement, agreement.job, folder, log
        self._segments: list[Segment] = []
        self._replacement: bytes | None = None
        self.warnings: dict[str, None] = {}  # XGBoost's, each once
        self.samples: list[MarginSample] = []  # from the ranks that have finished the run
        self.from_checkpoint = False
        self._round_seconds = 0.0
        self._saved, self._saved_at = 0, -float("inf")
        self._saving: asyncio.Task[None] | None = None

    @property
    def rounds(self) -> int:
        return self._segments[-1].end if self._segments else 0

    @property
    def finished(self) -> bool:
        return not self._job.rounds or bool(self._segments and self._segments[-1].final)

    @property
    def replaced(self) -> bool:
        return self._replacement is not None

    def seconds_left(self) -> float:
        return self._round_seconds * (self._job.rounds - self.rounds)

    def history(self) -> History:
        history: History = {}
        for segment in self._segments:
            for scores in segment.scores:
                add_scores(history, scores)
        return history

    async def restore(self, has_user_code: bool) -> None:
        """Take up the checkpoint of this very run, if the folder has one."""
        if self._folder is None:
            return
        self.take(await asyncio.to_thread(self._read, self._folder, has_user_code), (), None, saved=True)
        self.from_checkpoint = bool(self.rounds)
        if self.rounds:
            self._log.emit(Notice(f"Resuming from the checkpoint after round {self.rounds}."))
        elif await asyncio.to_thread(self._folder.others, self._agreement.identity):
            self._log.emit(
                Notice(
                    "The checkpoints there are of other data, parameters or another starting model: "
                    "starting anew."
                )
            )

    def take(
        self,
        segments: Sequence[Segment],
        messages: Sequence[str],
        replacement: bytes | None,
        *,
        saved: bool = False,
    ) -> None:
        for segment in segments:
            for number in range(self.rounds, segment.end):
                offset = number - segment.first_round
                seconds = segment.seconds[offset] if segment.seconds else 0.0
                self._log.emit(RoundFinished(number, seconds, segment.scores[offset]))
            self._segments = [*(kept for kept in self._segments if kept.end <= segment.first_round), segment]
            self._round_seconds = sum(segment.seconds) / max(1, len(segment.seconds))
        if self._job.recipe.native and segments:  # each holds the whole model, so only the last is needed
            self._segments = list(filter(None, [merge_segments(self._segments, native=True)]))
        self._saved = self.rounds if saved else self._saved
        self._replacement = replacement or self._replacement
        self.warnings |= dict.fromkeys(compat.plain_message(text) for text in messages if "WARNING:" in text)

    def check(self) -> None:
        """Raise if a checkpoint could not be written, and start the next if it is due."""
        if self._saving is not None and self._saving.done():
            saving = self._saving
            self._saving = None
            saving.result()
        due = time.monotonic() - self._saved_at > _SAVE_SECONDS and self.rounds > self._saved
        if self._folder is not None and self._saving is None and due:
            self._saving = asyncio.create_task(self._save())

    async def flush(self, *, succeeded: bool) -> None:
        if self._folder is None:
            return
        await asyncio.gather(*filter(None, [self._saving]), return_exceptions=True)
        try:
            await self._save()
            if succeeded:
                await asyncio.to_thread(self._folder.finish, self._agreement.identity)
        except Exception as error:  # the model, or the first error, matters more
            self._log.emit(Notice(str(error)))

    async def discard(self) -> None:
        """Forget all rounds and remove their checkpoint, so that no attempt or later call builds on them."""
        if self._folder is not None:
            await asyncio.gather(*filter(None, [self._saving]), return_exceptions=True)
            with suppress(Exception):  # the reason for discarding it matters more
                await asyncio.to_thread(self._folder.remove, self._agreement.identity)
        self._segments, self._saving, self._saved, self.from_checkpoint = [], None, 0, False

    async def resume_point(self) -> Segment | None:
        if len(self._segments) < 2:
            return next(iter(self._segments), None)
        return await asyncio.to_thread(merge_segments, self._segments, self._job.recipe.native)

    def model(self) -> xgboost.Booster | None:
        """The model so far, checked against the ranks' margins if they have finished."""
        if not self._segments and self._agreement.old is None:
            return None
        notes = self._segments[-1].attributes if self._segments else {}
        model = self._job.assemble(self._agreement.old, [from_bytes(s.model) for s in self._segments], notes)
        for sample in self.samples if self.finished else ():
            verify(model, sample)
        if self._replacement is None:
            return model
        model = from_bytes(self._replacement)
        return self._job.sign(model, {name: str(value) for name, value in model.attributes().items()})

    async def _save(self) -> None:
        if self._folder is None or self.rounds <= self._saved:
            return
        fresh, self._saved_at = [s for s in self._segments if s.end > self._saved], time.monotonic()
        try:
            await asyncio.to_thread(self._write, self._folder, fresh)
        except Exception as error:  # each store has errors of its own
            raise ClusterError(
                f"A checkpoint could not be written: {error}. Check the folder and its space."
            ) from None
        self._saved = fresh[-1].end

    def _read(self, folder: CheckpointFolder, has_user_code: bool) -> list[Segment]:
        """A finished run counts only without user code: callbacks may have stopped it or cut its model."""
        segments = folder.read(identity := self._agreement.identity)
        footprint = segments[-1].footprint if segments else None
        if (has_user_code or footprint is None or footprint.callbacks) and folder.is_finished(identity):
            folder.remove(identity)
            self._log.emit(
                Notice(
                    "The checkpoint there is of a finished run, which may have had other code: starting anew."
                )
            )
            return []
        return [segment if segment.footprint else self._migrated(segment) for segment in segments]

    def _migrated(self, segment: Segment) -> Segment:
        """Rounds that dxgb 0.1 grew, as they read the codes that it hid."""
        missing = json.loads(self._job.old_attributes.get(attributes.MISSING, "null"))
        if self._job.recipe.params.get("booster") == "gblinear" or not (
            codes := codes_hidden_by(missing, self._job.schema)
        ):
            return segment
        document = Document.of(from_bytes(segment.model))
        treat_as_missing(document, self._job.schema, codes)
        return replace(segment, model=to_bytes(document.booster()))

    def _write(self, folder: CheckpointFolder, segments: Sequence[Segment]) -> None:
        if merged := merge_segments(segments, self._job.recipe.native):
            folder.write(self._agreement.identity, merged)
        if self._job.recipe.native:
            folder.keep_newest(self._agreement.identity, 2)
