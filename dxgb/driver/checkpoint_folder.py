"""Finished rounds in a folder, so that the same call can carry on after the whole cluster has died.

A run has a subfolder named by a digest of its data, parameters and starting model. Each file there is a
ZIP archive of consecutive rounds: `rounds.json`, and `model.ubj`, a plain XGBoost model.
"""

import io
import json
import os
import re
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict

from dxgb.errors import InputError
from dxgb.io.drafts import try_writing, write_whole
from dxgb.io.locations import locate
from dxgb.io.stores import explained, look_up, patiently
from dxgb.protocol.rounds import Footprint, Segment

FORMAT_VERSION = 1
_RUN_FOLDER = re.compile(r"run-[0-9a-f]{24}")
_ROUNDS_FILE = re.compile(r"rounds-\d+-\d+\.zip")
_FINISHED = "finished"


class CheckpointFolder:
    """The folder that `checkpoint=` names. Each method's `key` is a run's `checkpoint_key`."""

    def __init__(self, url: str | os.PathLike[str]) -> None:
        """Fails now, not after the first rounds, if nothing can be written there."""
        place = locate(url)
        self._files, self._root = place.system, place.path
        remedy = "Pass a folder that can be created and written."
        with explained(self._files, f"Checkpoints cannot be written in {self._root}", remedy):
            try_writing(self._files, self._root)

    def patiently[Result](self, work: Callable[[], Result]) -> Result:
        """Repeat `work` while the folder's store is down. Every method here bears repeating."""
        return patiently(self._files, work)

    def others(self, key: str) -> list[str]:
        """The folders of runs with other data, parameters or starting model."""
        return [folder for folder in self._list(self._root, _RUN_FOLDER) if folder != self._folder(key)]

    def read(self, key: str) -> list[Segment]:
        """The longest unbroken chain from round 0. A torn file ends it."""
        found = [segment for path in self._paths(key) if (segment := self._read_file(path))]
        furthest = {segment.first_round: segment for segment in sorted(found, key=lambda s: s.end)}
        chain: list[Segment] = []
        while segment := furthest.pop(chain[-1].end if chain else 0, None):
            chain.append(segment)
        return chain

    def write(self, key: str, segment: Segment) -> None:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            record = {
                "format_version": FORMAT_VERSION,
                "first_round": segment.first_round,
                "scores": segment.scores,
                "attributes": segment.attributes,
                "settings": segment.settings,
                "footprint": segment.footprint and asdict(segment.footprint),
            }
            archive.writestr("rounds.json", json.dumps(record))
            archive.writestr("model.ubj", segment.model)
        path = f"{self._folder(key)}/rounds-{segment.first_round:07d}-{segment.end:07d}.zip"
        write_whole(self._files, path, content.getvalue())

    def keep_newest(self, key: str, count: int) -> None:
        """For files that each hold all rounds from 0."""
        for path in self._paths(key)[:-count]:
            self._files.rm_file(path)

    def finish(self, key: str) -> None:
        """Keep this run, in case its model is never saved, and drop the finished runs before it."""
        write_whole(self._files, f"{self._folder(key)}/{_FINISHED}", b"")
        for folder in filter(self._is_finished, self.others(key)):
            self._drop(folder)

    def remove(self, key: str) -> None:
        self._drop(self._folder(key))

    def is_finished(self, key: str) -> bool:
        return self._is_finished(self._folder(key))

    def _is_finished(self, folder: str) -> bool:
        return look_up(self._files, f"{folder}/{_FINISHED}") is not None

    def _drop(self, folder: str) -> None:
        # A recursive `rm` would take brackets for a pattern, and might match another folder.
        for path in sorted(self._files.find(folder), reverse=True):  # the rounds before the mark
            self._files.rm_file(path)
        with suppress(OSError):  # an object store's folder has gone with its last file
            self._files.rmdir(folder)

    def _folder(self, key: str) -> str:
        return f"{self._root}/run-{key[:24]}"

    def _paths(self, key: str) -> Sequence[str]:
        return self._list(self._folder(key), _ROUNDS_FILE)

    def _list(self, folder: str, pattern: re.Pattern[str]) -> list[str]:
        """Not with a glob, which would take brackets in the folder's own name for a pattern."""
        self._files.invalidate_cache()
        try:
            names = [path.rstrip("/").rpartition("/")[2] for path in self._files.ls(folder, detail=False)]
        except FileNotFoundError:
            return []
        return [f"{folder}/{name}" for name in sorted(names) if pattern.fullmatch(name)]

    def _read_file(self, path: str) -> Segment | None:
        content = io.BytesIO(self._files.cat_file(path))
        with (
            suppress(zipfile.BadZipFile, EOFError, KeyError, NotImplementedError),
            zipfile.ZipFile(content) as archive,
        ):
            record = json.loads(archive.read("rounds.json"))
            if record["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"The checkpoint {path} has format {record['format_version']}, and this dxgb reads up to "
                    f"{FORMAT_VERSION}. Upgrade dxgb, or pass another folder."
                )
            return Segment(
                record["first_round"],
                archive.read("model.ubj"),
                record["scores"],
                (),
                record["attributes"],
                record["settings"],
                footprint=Footprint(**record["footprint"]) if record.get("footprint") else None,
            )
        return None
