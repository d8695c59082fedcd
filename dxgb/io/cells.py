"""What a column of text cells holds, judged over all of its rows, and its conversion to that type."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dxgb.errors import InputError
from dxgb.io import spelling
from dxgb.io.columns import Column, Kind, tidy_text

_MISSING = pa.array(
    [
        *("", "?", "-", "--", "---", "\u2013", "\u2014", ".", "..", "..."),
        *("NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "None", "\\N"),
    ]
)
_SAMPLE = 256
_SPACE = "[ \u00a0\u202f'\u2019]"
_SIGN = "[-+\u2212]?"
_LEAD = r"[1-9]\d{0,2}"
_EXPONENT = r"([eE][-+]?\d+)?"
_CURRENCY = r"\p{Sc}"


def _number(decimal: str, thousands: str) -> str:
    grouped = rf"{_LEAD}(({thousands}|{_SPACE})\d{{3}})+({decimal}\d*)?"
    return rf"{_SIGN}((\d+{decimal}\d*|{decimal}\d+){_EXPONENT}|{grouped})"


class Form(Enum):
    """A way of writing a cell. A cell has the first form whose pattern it fits."""

    PADDED = r"0\d{1,17}"  # a number or a code
    INTEGER = r"-?\d{1,18}"
    UNMARKED = rf"{_SIGN}(\d+{_EXPONENT}|{_LEAD}({_SPACE}\d{{3}})+|(?i:inf|infinity))"
    POINT_OR_THOUSANDS = rf"{_SIGN}{_LEAD}\.\d{{3}}"
    COMMA_OR_THOUSANDS = rf"{_SIGN}{_LEAD},\d{{3}}"
    POINT = _number(r"\.", ",")
    COMMA = _number(",", r"\.")
    BOOLEAN = "(?i:true|false)"
    DATE = spelling.DATE
    # Plainly an amount, but with a currency, a unit or an accountant's sign.
    DRESSED = (
        rf"[-(]?{_CURRENCY} ?-?\d[\d.,]*\)?|-?\d[\d.,]*{_SPACE}?(%|-|{_CURRENCY})|\(\d[\d.,]*\)"
        rf"|-?[\d.,]*\d[.,]\d+{_SPACE}\pL{{1,3}}"
    )
    TEXT = "(?s:.*)"


_WHOLE = {Form.PADDED, Form.INTEGER}
_NUMBERS = _WHOLE | {Form.UNMARKED, Form.POINT_OR_THOUSANDS, Form.COMMA_OR_THOUSANDS, Form.POINT, Form.COMMA}
_MARKS = {Form.POINT: ".", Form.COMMA: ","}


@dataclass
class Census:
    """A count of a column's cells by form, with the first of each as (file, row, text)."""

    counts: Counter[Form] = field(default_factory=Counter)
    firsts: dict[Form, tuple[str, int, str]] = field(default_factory=dict)
    missing: int = 0
    distinct: Counter[Form] = field(default_factory=Counter)  # the most that any one piece has

    def add(self, later: Census, rows_before: int = 0) -> None:
        self.counts += later.counts
        self.distinct |= later.distinct
        self.missing += later.missing
        for form, (path, row, text) in later.firsts.items():
            self.firsts.setdefault(form, (path, rows_before + row, text))

    def is_mostly(self, forms: Iterable[Form]) -> bool:
        """By rows or by distinct values, since one placeholder may fill most of the rows."""
        return any(
            2 * sum(tally[form] for form in forms) > tally.total() for tally in (self.counts, self.distinct)
        )

    def show(self, column: Column, forms: Iterable[Form]) -> str:
        path, row, text = min(self.firsts[form] for form in forms)
        return f"Row {row + 1:,} of {path} has {text[:60]!r} in column {column.name!r}"


def take_census(cells: Any, path: str) -> Census:
    sample = _classify(_with_nulls(cells[:_SAMPLE]), path)
    if len(cells) <= _SAMPLE:
        return sample
    # Most columns are plain numbers throughout, which one cast proves far sooner than the patterns.
    forms = set(sample.counts)
    for form, kind in ((Form.INTEGER, pa.int64()), (Form.POINT, pa.float64()), (Form.COMMA, pa.float64())):
        likely = form in forms and forms <= ({form} if form is Form.INTEGER else _NUMBERS)
        if likely and (numbers := _plain_numbers(cells, kind, _MARKS.get(form, "."))) is not None:
            sample.counts[form] += len(numbers) - numbers.null_count - sample.counts.total()
            return Census(sample.counts, sample.firsts, numbers.null_count, sample.distinct)
    return _classify(_with_nulls(cells), path)


def _classify(cells: Any, path: str) -> Census:
    census = Census(missing=cells.null_count)
    rest = pc.value_counts(cells.drop_null())
    for form in Form:
        if not len(rest):
            break
        fits = pc.match_substring_regex(rest.field("values"), f"^({form.value})$")
        if len(found := rest.filter(fits)):
            first = found.field("values")[0]
            census.counts[form] = pc.sum(found.field("counts")).as_py()
            census.distinct[form] = len(found)
            census.firsts[form] = (path, pc.index(cells, first).as_py(), first.as_py())
            rest = rest.filter(pc.invert(fits))
    return census


def is_judged(column: Column) -> bool:
    return column.kind not in (Kind.CATEGORY, Kind.TEXT, Kind.VERBATIM)


def choose_type(column: Column, census: Census) -> Any:
    """The Arrow type of a column. One that is neither clearly numbers nor clearly text is refused."""
    forms = set(census.counts)
    if not is_judged(column):
        return pa.string()
    if forms == {Form.BOOLEAN}:
        return pa.bool_()
    if forms <= _NUMBERS:
        exact = column.kind is Kind.CODE or not census.missing
        return pa.int64() if forms and forms <= _WHOLE and exact else pa.float64()
    if column.kind is not Kind.ANY:
        raise InputError(
            f"{census.show(column, forms - _NUMBERS)}, where the model needs a number. Correct that value."
        )
    if census.is_mostly([Form.DATE]):
        raise InputError(
            f"{census.show(column, [Form.DATE])}: a date, which trees cannot split on. Replace it with "
            "numbers, such as its month and weekday, or leave the column out with --ignore."
        )
    if census.is_mostly(_NUMBERS - {Form.PADDED} | {Form.DRESSED}):
        raise InputError(
            f"{census.show(column, forms - _NUMBERS)}, which is not a plain number, though the column is "
            "mostly numeric. Correct such values, leave their cells empty if they are missing, or name the "
            "column with --categorical or --ignore."
        )
    return pa.string()


def choose_mark(numeric: Sequence[tuple[Column, Census]], separator: str, given: str | None) -> str:
    """The decimal mark of one file, from its columns of numbers."""
    seen = {
        form: census.show(column, [form]) for column, census in reversed(numeric) for form in census.counts
    }
    marks = {mark: seen[form] for form, mark in _MARKS.items() if form in seen}
    if len(marks) == 2:
        raise InputError(
            f"{marks['.']}, with a decimal point. {marks[',']}, with a decimal comma. Write numbers one "
            "way, or name a column that holds none with --categorical or --ignore."
        )
    for mark, example in marks.items():
        if given not in (None, mark):
            raise InputError(f"{example}, whose decimal mark is not {given!r}. Leave out --decimal.")
        return mark
    # Semicolons are the habit of the countries that write a thousand as 1.000.
    doubt = seen.get(Form.COMMA_OR_THOUSANDS) or (separator == ";" and seen.get(Form.POINT_OR_THOUSANDS))
    if doubt and given is None:
        raise InputError(
            f"{doubt}, whose mark may stand for decimals or for thousands. "
            "Pass --decimal point or --decimal comma."
        )
    return given or "."


def convert(cells: Any, column: Column, kind: Any, mark: str) -> Any:
    if kind == pa.string():
        return pc.utf8_trim_whitespace(cells) if column.kind is Kind.VERBATIM else tidy_text(cells)
    if kind == pa.bool_():
        return pc.equal(pc.utf8_lower(_with_nulls(cells)), "true")
    if (numbers := _plain_numbers(cells, kind, mark)) is not None:
        return numbers
    thousands = "," if mark == "." else r"\."
    digits = pc.replace_substring_regex(_with_nulls(cells), f"{thousands}|{_SPACE}", "")
    return pc.replace_substring(pc.replace_substring(digits, "\u2212", "-"), mark, ".").cast(kind)


def _plain_numbers(cells: Any, kind: Any, mark: str) -> Any:
    """`cells` as numbers, or None if any is more than digits around the decimal mark."""
    if mark == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    numbers = _cast(cells, kind)
    return _cast(_with_nulls(cells), kind) if numbers is None else numbers


def _cast(cells: Any, kind: Any) -> Any:
    try:
        # A cast goes on after a bad cell, slowly, so try a few first.
        cells[:_SAMPLE].cast(kind)
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def _with_nulls(cells: Any) -> Any:
    trimmed = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(trimmed, _MISSING), pa.scalar(None, pa.string()), trimmed)
