"""Where a job's paths lead once it runs in a container. Each method gives the path to use there."""

import posixpath
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fsspec.implementations.local import LocalFileSystem

from dxgb.errors import InputError
from dxgb.io.locations import File, find_files, locate
from dxgb.io.writing import Output
from dxgb.report.files import holds_something_else
from dxgb.yarn.request import is_url

_REMEDY = "Give a URL, such as hdfs:///models/out, or file:///shared/out for a folder that every node mounts"


@dataclass
class Staging:
    """The files that a job needs shipped to its container, and the outputs to fetch from it."""

    attached: bool
    files: list[str] = field(default_factory=list)  # to ship
    returns: dict[str, Path] = field(default_factory=dict)  # from folders in the container to local ones
    inputs: list[File] = field(default_factory=list)  # that a returned file must not replace
    _targets: set[Path] = field(default_factory=set)

    def script(self, path: str) -> str:
        """What a script writes in its working folder comes back to ours, as if it had run here."""
        self.files.append(path)
        self.returns["."] = Path.cwd()
        return Path(path).name

    def read_in_place(self, path: str) -> str:
        if is_url(path) and not path.startswith("file://"):
            return path
        place = str(_absolute(path.removeprefix("file://")))
        with suppress(InputError, OSError):  # it may be that only the nodes see it
            self.inputs += find_files(place)
        return place

    def shipped_input(self, path: str) -> str:
        if not is_url(path):
            self.inputs.append(locate(path))
        return self.shipped(path)

    def shipped(self, path: str) -> str:
        if is_url(path):
            return path
        self.files.append(path)
        return f"./{Path(path).name}"

    def returned(self, path: str) -> str:
        """For a file that the driver writes at the end."""
        if is_url(path):
            return self.written_in_place(path)
        if not self.attached:
            raise InputError(
                f"{path} would vanish with its container, as nobody fetches it after --detach. {_REMEDY}."
            )
        target = _absolute(path)
        Output(path, self.inputs)  # proves that it can be written
        if target.exists() and not target.is_file():
            raise InputError(f"{target} is a device or a pipe. Name a file to fetch the output into.")
        if target.resolve() in self._targets:
            raise InputError(f"Two outputs would be written to {target}. Give each its own name.")
        folder = f"output-{len(self.returns) + 1}"
        self.returns[folder] = target.parent
        self._targets.add(target.resolve())
        return f"{folder}/{target.name}"

    def returned_report(self, path: str) -> str:
        """Two more files go beside it, and its container cannot see what is there already."""
        for ending in () if is_url(path) else (".json", "-dask.html"):
            beside = _absolute(posixpath.splitext(path)[0] + ending)
            if beside.resolve() in self._targets or holds_something_else(LocalFileSystem(), str(beside)):
                raise InputError(f"The report {path} would replace {beside}. Give the report another name.")
        return self.returned(path)

    def written_in_place(self, path: str) -> str:
        """For what workers write, and for what must outlast a failure."""
        if not is_url(path) or path.startswith("memory://"):
            raise InputError(f"{path} would vanish with its container. {_REMEDY}.")
        if path.startswith("file://") and not path.startswith("file:///"):
            raise InputError(f"{path} is relative, so it would vanish with its container. {_REMEDY}.")
        if path.startswith("file://"):
            self._targets.add(Path(path.removeprefix("file://")).resolve())
        return path


def _absolute(path: str) -> Path:
    return Path(path).expanduser().absolute()
