"""How the stores behind fsspec differ, what their failures mean, and waiting for one that is down."""

import errno
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import tenacity
from fsspec.implementations.cached import CachingFileSystem
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

from dxgb.errors import InputError

logger = logging.getLogger("dxgb")

PATIENCE_SECONDS = 60

_OBJECT_STORES = {"s3", "gs", "abfs", "oss"}
_OBJECT_STORE_REMEDY = "Check the endpoint, the bucket (dxgb creates none) and what the credentials allow."
# fsspec's plug-ins pass on these packages' errors, which are no `OSError`s.
_CLIENT_PACKAGES = {"aiobotocore", "aiohttp", "azure", "botocore", "gcsfs", "google"}
# Failures that waiting does not mend.
_LASTING_TYPES = (FileExistsError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)
_LASTING_NUMBERS = {errno.EDQUOT, errno.EINVAL, errno.ENOSPC, errno.EROFS}
_LASTING_NAMES = re.compile(r"Auth|Credential|NotImplemented|Validation")
_USER_OR_QUERY = re.compile(r"(?<=://)\S*@|\?[^\s'\"]+")


def is_object_store(system: Any) -> bool:
    """Whether it has buckets and no folders, and a file appears there only once it is whole."""
    protocols = _innermost(system).protocol
    return not _OBJECT_STORES.isdisjoint([protocols] if isinstance(protocols, str) else protocols)


def make_folder(system: Any, folder: str) -> None:
    # On an object store `makedirs` creates the bucket if it is mistyped, or if the credentials hide it.
    if not is_object_store(system):
        system.makedirs(folder or "/", exist_ok=True)


def look_up(system: Any, path: str) -> dict[str, Any] | None:
    """None if nothing is there. fsspec's `exists` and `isfile` say so of a store that is down, too."""
    system.invalidate_cache(path.rpartition("/")[0])
    try:
        return dict(system.info(path))
    except FileNotFoundError, NotADirectoryError:
        return None


def reason(error: BaseException) -> str:
    """What a store said, without the parts of a URL that can hold credentials."""
    text = getattr(error, "strerror", None) or str(error)
    if isinstance(error, NotImplementedError):
        text = text or "its file system does not support that"
    elif len(text.split()) < 2:  # many stores give only the path
        text = f"{type(error).__name__} {text}".strip()
    return _USER_OR_QUERY.sub("", text).rstrip(".")


@contextmanager
def explained(system: Any, what: str, remedy: str) -> Iterator[None]:
    """Turns a store's failure into an `InputError` that starts with `what`."""
    try:
        yield
    except Exception as error:
        if not _is_from_store(error):
            raise
        remedy = _OBJECT_STORE_REMEDY if is_object_store(system) else remedy
        what = _USER_OR_QUERY.sub("", what) if "://" in what else what  # over HTTP, a path is the whole URL
        raise InputError(f"{what}: {reason(error)}. {remedy}") from None  # its traceback may show credentials


def patiently[Result](system: Any, work: Callable[[], Result]) -> Result:
    """Repeat `work` while a remote store is down, for up to `PATIENCE_SECONDS`."""
    if isinstance(_innermost(system), LocalFileSystem):
        return work()
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        wait=tenacity.wait_exponential(multiplier=0.25, max=4),
        stop=tenacity.stop_after_delay(PATIENCE_SECONDS),
        before_sleep=_warn_once,
        reraise=True,
    )(work)


def _innermost(system: Any) -> Any:
    return _innermost(system.fs) if isinstance(system, CachingFileSystem | DirFileSystem) else system


def _is_from_store(error: BaseException) -> bool:
    package = type(error).__module__.partition(".")[0]
    return isinstance(error, OSError | EOFError | NotImplementedError) or package in _CLIENT_PACKAGES


def _stores_own(error: BaseException) -> BaseException:
    """The failure that `explained` has put into words."""
    return error.__context__ if isinstance(error, InputError) and error.__context__ else error


def _may_pass(error: BaseException) -> bool:
    error = _stores_own(error)
    return _is_from_store(error) and not _is_lasting(error)


def _is_lasting(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, _LASTING_TYPES)
        or getattr(error, "errno", None) in _LASTING_NUMBERS
        or bool(_LASTING_NAMES.search(type(error).__name__))
        or _is_lasting(error.__cause__)
    )


def _warn_once(state: tenacity.RetryCallState) -> None:
    if state.attempt_number == 1 and state.outcome and (error := state.outcome.exception()):
        logger.warning(
            "A store has failed (%s). Trying again for up to %g s.",
            reason(_stores_own(error)),
            PATIENCE_SECONDS,
        )
