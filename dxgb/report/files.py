"""Where a report's files go."""

import json
import os
import posixpath
from collections.abc import Mapping
from typing import Any

from fsspec.core import url_to_fs

from dxgb.errors import InputError
from dxgb.report.page import render
from dxgb.report.summary import FORMAT, Json

_OPENING = json.dumps({"format": FORMAT}).removesuffix("}").encode()


class ReportFiles:
    """`run.html`, and beside it `run.json` and `run-dask.html`."""

    def __init__(self, url: str | os.PathLike[str], storage_options: Mapping[str, Any]) -> None:
        self._fs, self._page = url_to_fs(os.fspath(url), **storage_options)
        self._stem, extension = posixpath.splitext(self._page)
        if extension.lower() not in (".html", ".htm"):
            raise InputError("its name does not end in .html")
        self._fs.makedirs(posixpath.dirname(self._page), exist_ok=True)

    def write(self, figures: Json) -> None:
        self._write(self._figures_path(), json.dumps(figures, allow_nan=False))
        self._write(self._page, render(figures))

    def write_dask_page(self, page: str) -> str:
        """Returns the file's name."""
        path = f"{self._stem}-dask.html"
        self._write(path, page)
        return posixpath.basename(path)

    def _figures_path(self) -> str:
        # The user named only the page. `model.html` must not cost them `model.json`.
        path = f"{self._stem}.json"
        return f"{self._stem}-report.json" if holds_something_else(self._fs, path) else path

    def _write(self, path: str, text: str) -> None:
        self._fs.pipe_file(path, text.encode(errors="backslashreplace"))


def holds_something_else(system: Any, path: str) -> bool:
    """Whether there is a file that is not an earlier report's figures."""
    if not system.isfile(path):
        return False
    with system.open(path, "rb") as file:  # on HDFS, `cat_file` takes no range
        return file.read(len(_OPENING)) not in (b"", _OPENING)
