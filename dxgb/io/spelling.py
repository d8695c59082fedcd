"""One name for each value of a column of names, whichever type or notation a file has it in."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxgb.errors import InputError, listing

# 12E3 is a code, as no program writes a number so. In 1,234 the comma may stand for thousands.
DATE = (  # in the syntax of Arrow's regular expressions
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d?[- ]\pL{3}[- ]\d{2,4})"
    r"([ T]\d\d?:\d\d.*)?"
)
_EXPONENTIAL = r"-?\d(\.\d+[eE][-+]?|[eE][-+])\d{1,2}"
_NUMBER = re.compile(rf"-?\d+(\.\d+|,(?!\d{{3}}$)\d+)?|{_EXPONENTIAL}")
_MACHINE_WRITTEN = re.compile(rf"-?(0|[1-9]\d*)[.,](?!000$)0+|-?\d{{4,}}\.000|{_EXPONENTIAL}")
_ROUNDED_BY_SPREADSHEET = re.compile(r"\d[.,]\d{1,5}E\+(1[1-9]|[2-9]\d)")
_PADDED = re.compile(r"-?0\d.*")
_DATE = re.compile(r"\d{4}-\d\d-\d\d.*")


def respell(cells: Any, spell: Callable[[Any], str | None]) -> Any:
    """Apply `spell` once to each distinct value."""
    distinct = pc.unique(cells).drop_null()
    spelled = pa.array([spell(value) for value in distinct.to_pylist()], pa.string())
    return cells if spelled.equals(distinct) else spelled.take(pc.index_in(cells, distinct))


def tidy(text: str) -> str:
    # After a space, a quote is no longer the parser's to remove.
    if quoted := re.fullmatch(r' +"(.*)" *', text):
        text = quoted[1]
    return unicodedata.normalize("NFC", text.strip())


def is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def as_text(values: Any) -> Any:
    """Numbers in plain digits, where Arrow would write 4.006381333931e+12 or 12.00. NaN is missing."""
    text = values.cast(pa.string())
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        return respell(text, lambda number: None if number == "nan" else by_value(number))
    return text


def by_value(text: str) -> str:
    """The plainest spelling of a number, such as 7.5 for 07.50. Other text stays."""
    if not _NUMBER.fullmatch(text):
        return text
    digits = f"{Decimal(text.replace(',', '.')):zf}"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def as_names(values: Any, known: Sequence[str], column: str) -> Any:
    """Text in the spelling of the `known` names, where one of them stands for the same value."""
    if pa.types.is_floating(values.type):
        _refuse_rounded(values, column)
    stored_as_numbers = is_number(values.type)
    exact, alike = set(known), defaultdict(list)
    for name in known:
        alike[_meaning(name)].append(name)

    def spell(text: str) -> str:
        if text in exact and not stored_as_numbers:
            return text
        if _ROUNDED_BY_SPREADSHEET.fullmatch(text):
            raise _rounded(repr(text), column, "a spreadsheet has cut off its digits")
        names = alike.get(_meaning(text), [])
        # Among text, 7 may be 007 without its zeros, or another code. A column of numbers has no zeros.
        if len(names) > 1 or (names and not stored_as_numbers and _pads_differently(names[0], text)):
            raise InputError(
                f"Column {column!r} has {text}, which may be a new name or any of the categories "
                f"{listing(names)}. "
                "Write the column as text, spelled as in the training data."
            )
        return names[0] if names else by_value(text) if _MACHINE_WRITTEN.fullmatch(text) else text

    return respell(as_text(values), spell)


def odd_spellings(cells: Any) -> set[str]:
    """The numbers among these names that are kept in another spelling than the plainest: 007 and 2.50."""
    names = pc.utf8_trim_whitespace(pc.unique(cells))
    odd = names.filter(pc.match_substring_regex(names, r"^-?(0\d+(\.\d+)?|\d+\.\d*0|\d+,\d+)$")).to_pylist()
    return {name for name in odd if by_value(name) != name and not _MACHINE_WRITTEN.fullmatch(name)}


def _pads_differently(known: str, text: str) -> bool:
    return bool(_PADDED.fullmatch(known)) and known != tidy(text).removesuffix(".0")


def _meaning(name: str) -> object:
    """Equal for the spellings of one value."""
    name = tidy(name)
    if name.lower() in ("true", "false"):
        return name.lower()
    if _DATE.fullmatch(name):
        with suppress(ValueError):
            return datetime.fromisoformat(name)
    return by_value(name)


def _refuse_rounded(floats: Any, column: str) -> None:
    exact_up_to = 2.0 ** (np.finfo(floats.type.to_pandas_dtype()).nmant + 1)
    sizes = pc.abs(floats.cast(pa.float64()))
    if (largest := pc.max(sizes.filter(pc.is_finite(sizes))).as_py() or 0) > exact_up_to:
        raise _rounded(f"{largest:.0f}", column, f"a float of {floats.type.bit_width} bits cannot hold it")


def _rounded(value: str, column: str, reason: str) -> InputError:
    return InputError(
        f"Column {column!r} has the code {value}, which may stand for several, as {reason}. "
        "Export the column again as text or as integers."
    )
