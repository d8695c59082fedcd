"""Where a report's files go."""

import json
import os
import posixpath
from collections.abc import Iterable, Mapping
from itertools import chain, count
from typing import Any

from fsspec.core import url_to_fs

from dxgb.errors import InputError
from dxgb.io.drafts import real_path, replacing
from dxgb.report.page import render
from dxgb.report.summary import FORMAT, Json

# What an earlier report's files have near their start, and so may be replaced by.
_MARKS = {
    ".json": json.dumps({"format": FORMAT}).removesuffix("}").encode(),
    ".html": b"Dask Performance Report",
}
_HEAD_BYTES = 1024


class ReportFiles:
    """The files of one report: `run.html`, and beside it `run.json` and `run-dask.html`.

    The last two get other names if something else has theirs.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        storage_options: Mapping[str, Any],
        keep_clear: Iterable[str | os.PathLike[str]],
    ) -> None:
        self._fs, self._page = url_to_fs(os.fspath(url), **storage_options)
        self._stem, extension = posixpath.splitext(self._page)
        self._reserved = {real_path(self._fs, self._fs._strip_protocol(os.fspath(p))) for p in keep_clear}
        if extension.lower() not in (".html", ".htm"):
            raise InputError("its name does not end in .html")
        if real_path(self._fs, self._page) in self._reserved:
            raise InputError("another input or output has that name")
        self._fs.makedirs(posixpath.dirname(self._page), exist_ok=True)

    def write(self, figures: Json, *, opening: bool = False) -> None:
        """Write the page and the JSON.

        An `opening` report creates no new JSON file, since the block may yet load or save a model by that
        name.
        """
        path = self._free_path(self._stem, ".json")
        if not opening or self._fs.isfile(path):
            self._write(path, json.dumps(figures, allow_nan=False))
        self._write(self._page, render(figures))

    def write_dask_page(self, page: str) -> str:
        """Write Dask's own report, and return the file's name."""
        path = self._free_path(f"{self._stem}-dask", ".html")
        self._write(path, page)
        return posixpath.basename(path)

    def _free_path(self, stem: str, extension: str) -> str:
        # The user named only the page. `model.html` must not cost them `model.json`.
        endings = chain(["", "-report"], (f"-report-{number}" for number in count(2)))
        return next(
            path
            for path in (f"{stem}{ending}{extension}" for ending in endings)
            if real_path(self._fs, path) not in self._reserved and not holds_something_else(self._fs, path)
        )

    def _write(self, path: str, text: str) -> None:
        with replacing(self._fs, path, make_folder=False) as file:
            file.write(text.encode(errors="backslashreplace"))


def holds_something_else(system: Any, path: str) -> bool:
    """Whether `path` is taken by something that no earlier report wrote."""
    if not system.isfile(path):
        return bool(system.isdir(path))
    with system.open(path, "rb") as file:  # fsspec's `cat_file` takes no range on HDFS
        return _MARKS[posixpath.splitext(path)[1]] not in file.read(_HEAD_BYTES)
