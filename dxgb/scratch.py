"""Removing the scratch folders that dead Dask workers leave behind.

Dask gives each worker a folder inside a *space* (`dask-scratch-space`, once `dask-worker-space`) and holds
a lock on `<folder>.dirlock` for as long as the worker lives. Unasked, only a free lock proves it dead.
"""

import fcntl
import logging
import os
import re
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import dask
import psutil
from dask.utils import format_bytes

from dxgb.errors import InputError

logger = logging.getLogger(__name__)

_SPACES = ("dask-scratch-space", "dask-worker-space")
_LOCK_SUFFIX = ".dirlock"
_LOCK_NAME = re.compile(r"\w.*\.dirlock")
_FOLDER_NAME = re.compile(r"(worker|scheduler)-[a-z0-9_]{8}")
_LOCAL_DISKS = re.compile(r"ext[234]|xfs|btrfs|bcachefs|zfs|f2fs|tmpfs|ramfs|rootfs|overlay|apfs|hfs|ufs")
_QUIET_SECONDS = 24 * 3600
_CLOCK_SLACK_SECONDS = 60


@dataclass(frozen=True)
class Freed:
    """What a clean-up removed or, in a dry run, would remove."""

    folders: int = 0
    nbytes: int = 0
    dry_run: bool = False

    def __add__(self, other: Freed) -> Freed:
        return Freed(self.folders + other.folders, self.nbytes + other.nbytes, self.dry_run or other.dry_run)

    def __bool__(self) -> bool:
        return self.folders > 0

    def __str__(self) -> str:
        if not self:
            return "No stale Dask scratch folders."
        verb = "Would remove" if self.dry_run else "Removed"
        noun = "folder" if self.folders == 1 else "folders"
        return f"{verb} {self.folders} stale Dask scratch {noun} ({format_bytes(self.nbytes)})."


def clean_worker_space(directory: str | os.PathLike[str] | None = None, *, dry_run: bool = False) -> Freed:
    """Remove dead workers' scratch folders on this machine, and return what was freed.

    `directory` is a `dask-scratch-space` or `dask-worker-space`, or the folder that holds one. By default
    it is both the working directory and Dask's temporary directory.
    """
    if directory is not None and not Path(directory).is_dir():
        raise InputError(f"{directory} is not a folder. Name the one that holds Dask's scratch space.")
    return sweep(default_places() if directory is None else [Path(directory)], dry_run=dry_run, lockless=True)


def default_places(worker_directory: str | None = None) -> list[Path]:
    """Where Dask leaves scratch space on this machine. `worker_directory` is a worker's `local_directory`."""
    places = []
    with suppress(OSError):  # The working directory may have been deleted.
        places.append(Path.cwd())
    with suppress(OSError):
        places.append(Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir()))
    if worker_directory:
        places += Path(worker_directory).parents[:2]
    return places


def sweep(directories: Iterable[str | Path], *, dry_run: bool = False, lockless: bool = False) -> Freed:
    """Clean the spaces in `directories`. This never raises and never waits on a lock.

    `lockless` takes folders without a lock too, if they look dead. That is for a user to ask, since a live
    worker with locking off cannot be seen from another container.
    """
    freed = Freed(dry_run=dry_run)
    folders: set[Path] = set()
    for directory in directories:
        with _skipped_on_error(directory):
            folders.update(_folders_under(Path(directory).absolute()))
    for folder in sorted(folders):
        with _skipped_on_error(folder):
            freed += _clean(folder, dry_run, lockless)
    return freed


@contextmanager
def _skipped_on_error(path: str | Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger.debug("left %s alone: %s", path, error)


def _folders_under(directory: Path) -> set[Path]:
    """The scratch folders, dead or alive, of `directory` if it is a space and of the spaces within it."""
    is_space = directory.name.startswith(_SPACES)
    if is_space and directory.is_symlink():
        return set()
    directory = directory.resolve()
    folders = set()
    for name in os.listdir(directory):  # noqa: PTH208 (a Path for every file in /tmp is slow)
        if name.startswith(_SPACES):
            with _skipped_on_error(name):
                folders |= _folders_under(directory / name)
        elif is_space and (_LOCK_NAME.fullmatch(name) or _FOLDER_NAME.fullmatch(name)):
            folders.add(directory / name.removesuffix(_LOCK_SUFFIX))
    return folders


def _clean(folder: Path, dry_run: bool, lockless: bool = False) -> Freed:
    # Dask puts a live folder on sys.path. On a network disk, this process's own locks can look free.
    if any(Path(entry).name == folder.name for entry in sys.path):
        return Freed()
    lock = folder.with_name(folder.name + _LOCK_SUFFIX)
    if not os.path.lexists(lock):
        return _remove(folder, dry_run) if lockless and _dead_without_lock(folder) else Freed()
    if not _is_own(lock.lstat(), stat.S_IFREG):
        return Freed()
    with _holding(lock, exclusive=True):
        freed = Freed()
        if os.path.lexists(folder):
            if not _dead_with_free_lock(folder):
                return freed
            freed = _remove(folder, dry_run)
        if not dry_run:
            lock.unlink()
        return freed


@contextmanager
def _holding(lock: Path, *, exclusive: bool) -> Iterator[None]:
    """Hold a lock as Dask does, or raise at once if it is taken.

    Dask's own lock class would create the file and follow links.
    """
    access, kind = (os.O_RDWR, fcntl.LOCK_EX) if exclusive else (os.O_RDONLY, fcntl.LOCK_SH)
    descriptor = os.open(lock, access | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _dead_with_free_lock(folder: Path) -> bool:
    if not _is_own(folder.lstat(), stat.S_IFDIR):
        return False
    if not any(folder.iterdir()):
        # A starting worker creates its lock before it takes it, and holds global.lock in between.
        with suppress(FileNotFoundError), _holding(folder.parent / "global.lock", exclusive=False):
            pass
    kind, options = _disk(folder)
    return bool(_LOCAL_DISKS.fullmatch(kind)) or (_locks_span_hosts(kind, options) and _is_quiet(folder))


def _dead_without_lock(folder: Path) -> bool:
    """Whether a folder that has no lock shows every other sign that its worker is dead.

    A live worker's folder has no lock either, if locking is off or has failed.
    """
    status = folder.lstat()
    made_by_dask = stat.S_IMODE(status.st_mode) == stat.S_IRWXU or (folder / "storage").is_dir()
    return (
        _is_own(status, stat.S_IFDIR)
        and made_by_dask
        and dask.config.get("distributed.worker.use-file-locking", True)
        and _is_quiet(folder)
        and bool(_LOCAL_DISKS.fullmatch(_disk(folder)[0]))
        and not any(_may_use(process, folder, status.st_mtime) for process in psutil.process_iter())
    )


def _may_use(process: psutil.Process, folder: Path, changed: float) -> bool:
    """Whether one of this user's processes may be using the folder.

    An idle worker holds nothing open, so any Python that is old enough to have made the folder counts.
    """
    with suppress(psutil.Error):
        if process.uids().effective != os.geteuid():
            return False
        could_have_made = process.create_time() <= changed + _CLOCK_SLACK_SECONDS
        if could_have_made and re.search("python|dask", process.name() + " ".join(process.cmdline()), re.I):
            return True
        paths = [process.cwd(), *(file.path for file in process.open_files())]
        return any(Path(path).is_relative_to(folder) for path in paths)
    return False


def _disk(folder: Path) -> tuple[str, list[str]]:
    """The type and mount options of the file system that holds `folder`."""
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    # Of two mounts at one place, the later hides the earlier.
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint))
    return mount.fstype, mount.opts.split(",")


def _locks_span_hosts(kind: str, options: list[str]) -> bool:
    if kind.startswith("nfs"):
        return "local_lock=none" in options and "nolock" not in options
    return kind == "lustre" and "flock" in options


def _is_own(status: os.stat_result, kind: int) -> bool:
    return stat.S_IFMT(status.st_mode) == kind and status.st_uid == os.geteuid()


def _is_quiet(folder: Path) -> bool:
    return all(status.st_mtime < time.time() - _QUIET_SECONDS for status in _statuses(folder))


def _statuses(path: Path) -> Iterator[os.stat_result]:
    """The status of `path` and of everything in it, without following links."""
    status = path.lstat()
    yield status
    if stat.S_ISDIR(status.st_mode):
        for child in path.iterdir():
            if os.path.ismount(child):
                raise OSError(f"{child} is a mount point")
            yield from _statuses(child)


def _remove(folder: Path, dry_run: bool) -> Freed:
    statuses = list(_statuses(folder))
    if any(status.st_uid != os.geteuid() for status in statuses):
        raise PermissionError("it holds another user's files")
    if not dry_run:
        shutil.rmtree(folder)
    return Freed(1, sum(status.st_size for status in statuses if stat.S_ISREG(status.st_mode)))
