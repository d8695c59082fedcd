"""What the master holds for its client: the job's printed output and the files that it writes."""

from pathlib import Path

STREAMS = ("stdout", "stderr")
_CHUNK_BYTES = 8 * 2**20


class Outbox:
    """The job's printed output and written files, which the client reads in chunks."""

    def __init__(self, logs: Path, work: Path) -> None:
        # In the log folder, so that YARN keeps them too.
        self.streams = {name: logs / f"job.{name}" for name in STREAMS}
        for path in self.streams.values():
            path.touch()
        self._work = work
        self._shipped = self._stamps()

    def note(self, text: str) -> None:
        with self.streams["stderr"].open("a") as stream:
            print(text, file=stream)

    def printed_since(self, offsets: dict[str, int]) -> dict[str, bytes]:
        return {name: self._chunk(self.streams[name], offset) for name, offset in offsets.items()}

    def last_words(self) -> str:
        path = self.streams["stderr"]
        return self._chunk(path, max(path.stat().st_size - 4096, 0)).decode(errors="replace")

    def written_files(self) -> list[str]:
        return sorted(name for name, stamp in self._stamps().items() if self._shipped.get(name) != stamp)

    def read(self, name: str, offset: int) -> bytes:
        return self._chunk(self._work / name, offset)

    def _chunk(self, path: Path, offset: int) -> bytes:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(_CHUNK_BYTES)

    def _stamps(self) -> dict[str, int]:
        return {
            str(path.relative_to(self._work)): path.stat().st_mtime_ns
            for path in self._work.rglob("*")
            if path.is_file() and not path.is_symlink() and "__pycache__" not in path.parts
        }
