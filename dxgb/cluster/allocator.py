"""Letting a worker reuse freed memory while a run lasts.

A nanny sets glibc's MALLOC_TRIM_THRESHOLD_. As a side effect, each buffer over 128 KiB is then mapped afresh
and faulted in page by page, which doubles the time of loading and of validation.
"""

import ctypes
import os

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's names for them
_FIXED_MMAP_BYTES = 128 * 2**10
_LARGEST_MMAP_BYTES = 32 * 2**20  # as far as glibc would go by itself


def reuse_freed_memory(enabled: bool) -> None:
    library, trim_bytes = ctypes.CDLL(None), os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if (
        not (hasattr(library, "malloc_trim") and trim_bytes.isdecimal())
        or "MALLOC_MMAP_THRESHOLD_" in os.environ
    ):
        return
    library.mallopt(_MMAP_THRESHOLD, _LARGEST_MMAP_BYTES if enabled else _FIXED_MMAP_BYTES)
    library.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_MMAP_BYTES if enabled else int(trim_bytes))
    if not enabled:
        library.malloc_trim(0)
