"""Where a CSV file's table starts, and what separates its fields."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

import clevercsv

from dxgb.errors import InputError
from dxgb.io.locations import File

_SEPARATORS = [",", ";", "\t", "|"]
_HEAD_LINES = 60
_SNIFFED_CHARACTERS = 2**15
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


@dataclass(frozen=True)
class Layout:
    """The shape of one CSV file: its separator, its columns and where its rows start."""

    file: File
    separator: str
    names: tuple[str, ...]  # one for each field of a row; empty where the header has none
    start: int  # the offset of the header's line end
    keeps_empty_rows: bool
    index: tuple[str, ...] = ()  # unlike Parquet, CSV marks no column as an index


def read_layout(file: File, keep_empty_rows: bool) -> Layout:
    with file.open() as stream:
        text = io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline="")
        head = list(islice(text, _HEAD_LINES))
    lines = [line.removeprefix("\ufeff") for line in head]
    if lines and _NOT_TEXT.search(lines[0]):
        raise not_utf8(file)
    separator = _separator(lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    except csv.Error as error:
        raise InputError(f"{file.path} cannot be read as CSV: {error}. Check its quotes.") from error
    rows = [(row, line) for row, line in rows if any(row)]
    if not rows:
        raise InputError(f"{file.path} is empty. Check the export that wrote it.")
    index, width = _find_header([row for row, _ in rows])
    header, line = rows[index]
    if _NOT_TEXT.search("".join(header)):
        raise not_utf8(file)
    start = len("".join(head[:line]).rstrip("\r\n").encode("utf-8", "surrogateescape"))
    width = max(width, _used(header))
    return Layout(file, separator, tuple((header + [""] * width)[:width]), start, keep_empty_rows)


def not_utf8(file: File) -> InputError:
    return InputError(f'{file.path} is not text in UTF-8. Save it as "CSV UTF-8", or as Parquet.')


def _separator(lines: list[str]) -> str:
    most = max(5, _SNIFFED_CHARACTERS // max(map(len, lines), default=1))
    sample = _NOT_TEXT.sub("", "".join(lines[:most]))
    candidates = [separator for separator in _SEPARATORS if separator in sample] or [","]
    if len(candidates) == 1:
        return candidates[0]
    dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    return (dialect and dialect.delimiter) or ","


def _find_header(rows: list[list[str]]) -> tuple[int, int]:
    """The header's position and the number of fields in a row. A title or a note fills too few of them."""
    lengths = Counter(map(len, rows[1:] or rows))
    width = max(lengths, key=lambda length: length * lengths[length])
    used = {index for row in rows if len(row) == width for index, cell in enumerate(row) if cell}
    for position, row in enumerate(rows):
        if len(row) > max(used) and 2 * sum(map(bool, row)) > len(used):
            return position, width
    return 0, width


def _used(row: list[str]) -> int:
    return max(index for index, cell in enumerate(row) if cell) + 1
