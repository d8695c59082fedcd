"""Keeping a run's finished rounds in its checkpoint folder, and taking them up again."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dxgb.driver.checkpoint_folder import CheckpointFolder
from dxgb.driver.rounds import FinishedRounds
from dxgb.errors import ClusterError
from dxgb.events import EventLog, Notice
from dxgb.io.stores import reason
from dxgb.model import attributes
from dxgb.model.dictionary import codes_hidden_by
from dxgb.model.document import Document, from_bytes, to_bytes
from dxgb.model.rerouting import treat_as_missing
from dxgb.protocol.rounds import Segment, merge_segments

_SAVE_SECONDS = 3


class Checkpoint:
    """One run's checkpoint. Files are read and written in threads, so training goes on if a store is down."""

    def __init__(self, folder: CheckpointFolder, key: str, rounds: FinishedRounds, log: EventLog) -> None:
        self.was_restored = False  # whether some of the rounds are another call's
        self._folder, self._key, self._rounds, self._log = folder, key, rounds, log
        self._saved, self._saved_at = 0, -float("inf")
        self._saving: asyncio.Task[None] | None = None

    async def restore(self, has_user_code: bool) -> None:
        """Add the rounds that the folder has of this very run."""
        segments, notice = await self._in_thread(self._read, has_user_code)
        self._rounds.add(segments)
        self._saved, self.was_restored = self._rounds.count, bool(segments)
        if notice:
            self._log.emit(Notice(notice))

    def save_if_due(self) -> None:
        """Raise if the last file could not be written, and start on the next if it is time."""
        if self._saving is not None and self._saving.done():
            saving, self._saving = self._saving, None
            saving.result()
        due = time.monotonic() - self._saved_at > _SAVE_SECONDS and self._rounds.count > self._saved
        if self._saving is None and due:
            self._saving = asyncio.create_task(self._save())

    async def flush(self, *, succeeded: bool) -> None:
        await self._await_saving()
        try:
            await self._save()
            if succeeded:
                await self._in_thread(self._folder.finish, self._key)
        except Exception as error:  # the model, or the first error, matters more
            self._log.emit(Notice(f"{reason(error)}."))

    async def discard(self) -> None:
        """Remove it, so that no later call builds on its rounds."""
        await self._await_saving()
        with suppress(Exception):  # the reason for discarding it matters more
            await self._in_thread(self._folder.remove, self._key)
        self._saved, self.was_restored = 0, False

    async def _in_thread[Argument, Result](
        self, work: Callable[[Argument], Result], argument: Argument
    ) -> Result:
        return await asyncio.to_thread(self._folder.patiently, partial(work, argument))

    async def _await_saving(self) -> None:
        saving, self._saving = self._saving, None
        await asyncio.gather(*filter(None, [saving]), return_exceptions=True)

    async def _save(self) -> None:
        fresh = [segment for segment in self._rounds.segments if segment.end > self._saved]
        if not fresh:
            return
        self._saved_at = time.monotonic()
        try:
            await self._in_thread(self._write, fresh)
        except Exception as error:  # each store has errors of its own
            raise ClusterError(
                f"A checkpoint could not be written: {reason(error)}. Check the folder and its space."
            ) from None
        self._saved = fresh[-1].end

    def _write(self, segments: Sequence[Segment]) -> None:
        native = self._rounds.plan.native
        self._folder.write(self._key, merge_segments(segments, native))
        if native:
            self._folder.keep_newest(self._key, 2)

    def _read(self, has_user_code: bool) -> tuple[list[Segment], str | None]:
        """The rounds to resume, and what to tell the user."""
        segments = self._folder.read(self._key)
        footprint = segments[-1].footprint if segments else None
        # A finished run counts only without user code: callbacks may have stopped it or cut its model.
        if (has_user_code or footprint is None or footprint.callbacks) and self._folder.is_finished(
            self._key
        ):
            self._folder.remove(self._key)
            return (
                [],
                "The checkpoint there is of a finished run, which may have had other code: starting anew.",
            )
        if segments:
            migrated = [segment if segment.footprint else self._migrated(segment) for segment in segments]
            return migrated, f"Resuming from the checkpoint after round {segments[-1].end}."
        if self._folder.others(self._key):
            return (
                [],
                "The checkpoints there are of other data, parameters or old models: starting anew.",
            )
        return [], None

    def _migrated(self, segment: Segment) -> Segment:
        """Rounds that dxgb 0.1 grew, made to read the codes that it hid."""
        plan = self._rounds.plan
        codes = codes_hidden_by(json.loads(plan.attributes.get(attributes.MISSING, "null")), plan.schema)
        if not codes or plan.params.get("booster") == "gblinear":
            return segment
        document = Document.of(from_bytes(segment.model))
        treat_as_missing(document, plan.schema, codes)
        return replace(segment, model=to_bytes(document.booster()))
