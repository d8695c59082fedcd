"""Where a report's files go."""

import json
import os
import posixpath
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain, count
from typing import Any

from fsspec.core import url_to_fs

from dxgb.errors import InputError
from dxgb.io.drafts import real_path, write_whole
from dxgb.io.stores import look_up, make_folder, patiently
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
        make_folder(self._fs, posixpath.dirname(self._page))

    def write(self, figures: Json, *, opening: bool = False) -> None:
        """Write the page and the JSON. An `opening` report does not wait for a store that is down."""
        write = partial(self._write_figures_and_page, figures, opening)
        return write() if opening else patiently(self._fs, write)

    def write_dask_page(self, page: str) -> str:
        """Write Dask's own report, and return the file's name."""
        return patiently(self._fs, partial(self._write_dask_page, page))

    def _write_figures_and_page(self, figures: Json, opening: bool) -> None:
        # An opening report claims no new name: the block may yet look for a model there, or save one.
        path = self._free_path(self._stem, ".json")
        if not opening or self._fs.isfile(path):
            self._write(path, json.dumps(figures, allow_nan=False))
        self._write(self._page, render(figures))

    def _write_dask_page(self, page: str) -> str:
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
        write_whole(self._fs, path, text.encode(errors="backslashreplace"), with_folder=False)


def holds_something_else(system: Any, path: str) -> bool:
    """Whether `path` is taken by something that no earlier report wrote."""
    kind = (look_up(system, path) or {}).get("type")
    if kind != "file":
        return bool(kind == "directory")
    with system.open(path, "rb") as file:  # on HDFS, `cat_file` takes no range
        return _MARKS[posixpath.splitext(path)[1]] not in file.read(_HEAD_BYTES)
