"""A stretch of a CSV file, parsed into cells of text."""

import re
from dataclasses import dataclass, replace
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dxgb.errors import InputError
from dxgb.io.csv_layout import Layout, not_utf8
from dxgb.io.locations import File

PIECE_BYTES = 32 * 2**20
MAX_UNPACKED_BYTES = 2**30
_MAX_ROW_BYTES = 2**21  # also the size of the blocks that Arrow parses, which is faster for small ones
_MAX_EXTENSIONS = 32
_LINE_END = re.compile(rb"\r{0,2}\n|\r")  # Python's csv module doubles the CR on Windows
_REST_OF_QUOTED_FIELD = re.compile(rb'(?:[^"]++|"")*+"')
_LAST_ROW = "dxgb: end of piece"


@dataclass(frozen=True)
class ByteRange:
    """A piece of a CSV file: from the first line end at or after `start` to the first at or after `stop`."""

    layout: Layout
    start: int
    stop: int


def cut(layout: Layout) -> list[ByteRange]:
    file = layout.file
    if file.compression:
        return [ByteRange(layout, layout.start, MAX_UNPACKED_BYTES)]
    count = max(1, -(-(file.size - layout.start) // PIECE_BYTES))
    bounds = [layout.start + (file.size - layout.start) * index // count for index in range(count + 1)]
    return [ByteRange(layout, bounds[index], bounds[index + 1]) for index in range(count)]


def parse(piece: ByteRange) -> tuple[ByteRange, Any]:
    """A table of text, and the piece, made longer if it ended inside a quoted field."""
    file = piece.layout.file
    for _ in range(_MAX_EXTENSIONS):
        with file.open() as stream:
            stream.seek(piece.start)
            text = stream.read(piece.stop - piece.start) + _rest_of_line(stream)
            end = piece.start + len(text)
            if file.compression and end > piece.stop:
                raise InputError(
                    f"{file.path} unpacks to over 1 GiB, and a compressed file cannot be read in parts. "
                    "Unpack it, or split it into smaller files."
                )
            if (table := _parse(text, piece.layout)) is not None:
                return piece, table if piece.layout.keeps_empty_rows else without_empty_rows(table)
            if not (rest := _REST_OF_QUOTED_FIELD.match(stream.read(_MAX_ROW_BYTES))):
                break
        piece = replace(piece, stop=end + rest.end())
    raise _unending_row(file)


def _unending_row(file: File) -> InputError:
    return InputError(
        f"{file.path} has a quote that is never closed, or a row of over 2 MiB. "
        'Write a quote within a quoted field as "".'
    )


def _rest_of_line(stream: IO[bytes]) -> bytes:
    start, text = stream.tell(), b""
    while chunk := stream.read(2**16):
        if end := _LINE_END.search(chunk):
            stream.seek(start + len(text) + end.end())
            return text + chunk[: end.end()]
        text += chunk
    return text


def _parse(text: bytes, layout: Layout) -> Any:
    """None if `text` ends within quotes, which then swallow a last row that is added to tell."""
    names = [str(index) for index in range(len(layout.names))]
    first = _LINE_END.search(text)
    last_row = _LAST_ROW + layout.separator * len(names)
    rows = text[first.end() :] if first else b""
    blank_is_a_row = len(names) == 1  # it has no separator to show an empty cell by
    if blank_is_a_row:
        rows = rows.replace(b"\r\r\n", b"\n")
    data = b"".join([rows, b"" if rows[-1:] in b"\r\n" else b"\n", last_row.encode(), b"\n"])
    try:
        data.decode()
    except UnicodeDecodeError:
        raise not_utf8(layout.file) from None
    odd_rows: list[Any] = []

    def note(row: Any) -> str:
        if row.text == last_row or (not odd_rows and row.text.strip(f" \t\x1a{layout.separator}")):
            odd_rows.append(row)
        return "skip"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=_MAX_ROW_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator,
                invalid_row_handler=note,
                newlines_in_values=True,
                ignore_empty_lines=not blank_is_a_row,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid as error:
        raise _unending_row(layout.file) from error
    if not odd_rows or odd_rows[-1].text != last_row:
        return None
    if len(odd_rows) > 1:
        raise InputError(
            f"{layout.file.path} has a row of {odd_rows[0].actual_columns} fields among rows of "
            f"{len(names)}: {odd_rows[0].text[:80]!r}. Correct or remove it, and put text that holds "
            f"{layout.separator!r} in quotes."
        )
    return table


def without_empty_rows(table: Any) -> Any:
    empty = pa.scalar(True)
    for cells in table.columns:
        empty = pc.and_(empty, pc.fill_null(pc.utf8_is_space(cells), True))
        if not pc.any(empty).as_py():
            return table
    return table.filter(pc.invert(empty))
