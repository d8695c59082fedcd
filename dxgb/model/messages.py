"""What XGBoost prints, and the text of its errors."""

import ctypes
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import xgboost

_LOG_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_NCCL_UNUSABLE = re.compile(r"Failed to load NCCL|NCCL version too old|compiled with NCCL|same CUDA device")
_COLLECTIVE_SOURCE = re.compile(r"src/collective/|/collective/\w+\.h|\[(comm|loop|socket|tracker)\.(cc|h):")


def is_collective_error(error: BaseException) -> bool:
    """Whether an error came from XGBoost's collective, as when a peer is lost.

    XGBoost has one error type, so only the text tells a lost peer from a fault of this rank.
    """
    if not isinstance(error, xgboost.core.XGBoostError) or is_nccl_unusable(error):
        return False
    return bool(_COLLECTIVE_SOURCE.search(str(error)))


def is_nccl_unusable(error: BaseException) -> bool:
    """Whether XGBoost cannot join GPUs on this worker at all, which no other attempt would change."""
    return isinstance(error, xgboost.core.XGBoostError) and bool(_NCCL_UNUSABLE.search(str(error)))


def plain_message(text: object) -> str:
    """XGBoost's message without its time, its place in the source and its stack trace."""
    message = str(text).partition("Stack trace:")[0]
    return " ".join(re.sub(r"\[\d\d:\d\d:\d\d\] |WARNING: |/\S+:\d+: ", "", message).split())


@contextmanager
def messages_to(receive: Callable[[str], None]) -> Iterator[None]:
    """Pass to `receive` what XGBoost would print on this thread."""
    callback = _LOG_CALLBACK(lambda message: receive(message.decode(errors="replace")))
    library = xgboost.core._LIB  # type: ignore[attr-defined]
    library.XGBRegisterLogCallback(callback)
    try:
        yield
    finally:
        library.XGBRegisterLogCallback(library.callback)
