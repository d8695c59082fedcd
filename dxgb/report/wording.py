"""Figures and outside text, as people should read them."""

import re
import sys
from collections.abc import Mapping
from typing import Any

from dxgb.events import Scores

HIDDEN = "***"
_SECRET_NAME = (
    r"secret|passw|pwd|token|credential|signature|authorization|key_?id|connection_?str|(auth|sig|key)\b"
)
# A password may hold any of / ? # @ unescaped, so everything up to a URL's last @ goes.
_URL_USER = re.compile(r"(?<=://)\S*@")
_URL_QUERY = re.compile(r"(://[^\s?]*\?)[^\s'\"]+")
_ASSIGNMENT = re.compile(
    rf"""(?:{_SECRET_NAME})\w*(?:\s*=|['"]\s*:)\s*(?P<value>'[^']*'|"[^"]*"|[^\s,;)]+)""", re.IGNORECASE
)


def redacted(text: str) -> str:
    """Return the text without URLs' users, passwords and queries, and without values such as `token=...`."""
    text = _URL_QUERY.sub(rf"\1{HIDDEN}", _URL_USER.sub(f"{HIDDEN}@", text))
    return _ASSIGNMENT.sub(lambda match: match[0].removesuffix(match["value"]) + HIDDEN, text)


def redacted_option(name: str, value: Any) -> Any:
    """An option's value as plain JSON data without credentials."""
    if re.search(_SECRET_NAME, name, re.IGNORECASE):
        return HIDDEN
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): redacted_option(str(key), item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted_option(name, item) for item in value]
    if isinstance(value, str):
        return redacted(value)
    if value is None or isinstance(value, int | float):
        return value
    # Any other object's repr may hold anything.
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that a terminal does not obey them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.{1 if 0 < seconds < 0.01 else 0}f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def score_texts(scores: Scores) -> list[str]:
    """Each score in XGBoost's spelling, such as `validation_0-rmse:0.12345`."""
    return [
        printable(f"{name}-{metric}:{value:.5f}")
        for name, metrics in scores.items()
        for metric, value in metrics.items()
    ]


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
