"""When a worker keeps freed memory for reuse, and when it gives it back.

A nanny sets glibc's MALLOC_TRIM_THRESHOLD_. As a side effect, each buffer over 128 KiB is then mapped afresh
and faulted in page by page, which doubles the time of loading and of validation.
"""

import ctypes
import os

import psutil
import pyarrow

from dxgb.config import memory_fraction

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's names for them
_FIXED_MMAP_BYTES = 128 * 2**10
_LARGEST_MMAP_BYTES = 32 * 2**20  # as far as glibc would go by itself
_ROOM_BYTES = 512 * 2**20  # that must be free below the share of the limit at which Dask spills


def has_room(memory_limit: int | None) -> bool:
    return (
        not memory_limit
        or psutil.Process().memory_info().rss + _ROOM_BYTES < memory_fraction("target") * memory_limit
    )


def keep_freed_memory(enabled: bool) -> None:
    trim_bytes = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if _IS_GLIBC and trim_bytes.isdecimal() and "MALLOC_MMAP_THRESHOLD_" not in os.environ:
        _LIBC.mallopt(_MMAP_THRESHOLD, _LARGEST_MMAP_BYTES if enabled else _FIXED_MMAP_BYTES)
        _LIBC.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_MMAP_BYTES if enabled else int(trim_bytes))
    if not enabled:
        give_back()


def give_back() -> None:
    pyarrow.default_memory_pool().release_unused()
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
