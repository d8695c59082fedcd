"""A write ends with the new file in place or with an error, and never loses both the old and the new."""

import fsspec
import pytest
from fsspec.implementations.cached import SimpleCacheFileSystem
from fsspec.implementations.memory import MemoryFileSystem

import dxgb
import dxgb.report.files
from dxgb.io.drafts import replacing


class Store(MemoryFileSystem):
    """Like WebHDFS under fsspec, it refuses to rename onto a file and says nothing."""

    cachable = False

    def __init__(self, refuses=lambda source: False):
        super().__init__()
        self.store, self.pseudo_dirs, self.refuses = {}, [""], refuses
        self.pipe_file("/out/model", b"old")

    def mv(self, source, target):
        if not self.exists(target) and not self.refuses(source):
            self.store[target] = self.store.pop(source)

    def contents(self):
        return {path: self.cat_file(path) for path in self.store}


def write(system):
    with replacing(system, "/out/model") as stream:
        stream.write(b"new")


@pytest.mark.parametrize("cached", [False, True])
def test_a_store_that_does_not_rename_onto_a_file_gets_the_new_one(cached):
    store = Store()
    write(SimpleCacheFileSystem(fs=store) if cached else store)
    assert store.contents() == {"/out/model": b"new"}


@pytest.mark.parametrize(
    ("refuses", "old_in_place"),
    [
        (lambda source: True, True),
        (lambda source: source.endswith(".tmp"), True),
        (lambda source: source != "/out/model", False),
    ],
)
def test_a_refused_rename_keeps_both_files_and_says_where(refuses, old_in_place):
    store = Store(refuses)
    with pytest.raises(OSError, match="did not rename") as caught:
        write(store)
    assert sorted(store.contents().values()) == [b"new", b"old"]
    assert all(path in str(caught.value) for path in store.store)
    assert (store.contents().get("/out/model") == b"old") == old_in_place


def test_a_copy_that_breaks_off_keeps_the_draft(monkeypatch):
    def break_off(self, source, target):
        self.pipe_file(target, b"n")

    monkeypatch.setattr(Store, "mv", fsspec.AbstractFileSystem.mv)
    monkeypatch.setattr(Store, "cp_file", break_off)
    with pytest.raises(OSError, match="the new file is kept as"):
        write(store := Store())
    assert b"new" in store.contents().values()


def test_a_report_replaces_its_files_there(monkeypatch):
    store = Store()
    store.pipe_file("/out/run.html", b"old")
    monkeypatch.setattr(dxgb.report.files, "url_to_fs", lambda path: (store, path))
    with dxgb.performance_report("/out/run.html"):
        pass
    assert sorted(store.store) == ["/out/model", "/out/run.html", "/out/run.json"]
    assert b"<html" in store.cat_file("/out/run.html")
