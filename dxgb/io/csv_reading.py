"""CSV files as partitions. A first pass over every row settles the types that the second reads them as."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dxgb.errors import InputError
from dxgb.io import cells
from dxgb.io.columns import Column, Kind, Mapper, as_frame, find_columns, tidy_text
from dxgb.io.csv_layout import Layout, read_layout
from dxgb.io.csv_pieces import ByteRange, cut, parse, without_empty_rows
from dxgb.io.locations import File
from dxgb.io.spelling import as_names, by_value, odd_spellings

_TOTAL = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt|totale|totaal)\s*:?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class _FirstPass:
    """The findings of the first pass over one piece of a file, from which the types are chosen."""

    piece: ByteRange
    rows: int = 0
    censuses: list[cells.Census] = field(default_factory=list)
    odd: set[tuple[Column, str]] = field(default_factory=set)  # the values behind names such as 007
    fault: InputError | None = None  # counts only once the piece is known to start on a row


class CsvFormat:
    """The reader of CSV files for a `Table`. It goes through them twice: for the types, then the rows."""

    def __init__(self, decimal: str | None, keep_empty_rows: bool) -> None:
        self._decimal = decimal
        self.inspect = partial(read_layout, keep_empty_rows=keep_empty_rows)

    def plan(
        self, layouts: Sequence[Layout], columns: Sequence[Column], mapper: Mapper
    ) -> tuple[list[Any], list[tuple[ByteRange, str]]]:
        """The type of each column, and the partitions, each with its file's decimal mark."""
        surveys = _survey_all([piece for layout in layouts for piece in cut(layout)], columns, mapper)
        if len(layouts) > 1:
            _refuse_two_spellings(surveys, mapper)
        by_file = {layout: [cells.Census() for _ in columns] for layout in layouts}
        rows_before = dict.fromkeys(layouts, 0)
        for survey in surveys:
            layout = survey.piece.layout
            for total, census in zip(by_file[layout], survey.censuses, strict=True):
                total.add(census, rows_before[layout])
            rows_before[layout] += survey.rows
        totals = [cells.Census() for _ in columns]
        for censuses in by_file.values():
            for total, census in zip(totals, censuses, strict=True):
                total.add(census)
        types = [cells.choose_type(column, total) for column, total in zip(columns, totals, strict=True)]
        marks = {}
        for layout, censuses in by_file.items():
            numeric = [(columns[i], censuses[i]) for i, kind in enumerate(types) if kind != pa.string()]
            marks[layout] = cells.choose_mark(numeric, layout.separator, self._decimal)
        return types, [(survey.piece, marks[survey.piece.layout]) for survey in surveys]

    @staticmethod
    def read(part: tuple[ByteRange, str], columns: Sequence[Column], types: Sequence[Any]) -> pd.DataFrame:
        piece, mark = part
        texts = _select(parse(piece)[1], piece.layout, columns)
        arrays = [cells.convert(*each, mark) for each in zip(texts, columns, types, strict=True)]
        return as_frame(columns, arrays)


def _survey_all(pieces: list[ByteRange], columns: Sequence[Column], mapper: Mapper) -> list[_FirstPass]:
    survey = partial(_survey, columns=columns)
    surveys: list[_FirstPass] = []
    for piece, result in zip(pieces, mapper(survey, pieces), strict=True):
        before = surveys[-1].piece if surveys else None
        if before is not None and before.layout == piece.layout and before.stop != piece.start:
            # The cut fell on a line break within a quoted field, and the piece before has grown past it.
            (result,) = mapper(survey, [replace(piece, start=before.stop, stop=max(before.stop, piece.stop))])
        if result.fault is not None:
            raise result.fault
        surveys.append(result)
    return surveys


def _survey(piece: ByteRange, columns: Sequence[Column]) -> _FirstPass:
    file = piece.layout.file
    try:
        piece, table = parse(piece)
        if piece.stop >= file.size:
            _refuse_totals(without_empty_rows(table), file)
    except InputError as fault:
        return _FirstPass(piece, fault=fault)
    texts = list(zip(columns, _select(table, piece.layout, columns), strict=True))
    censuses = [
        cells.take_census(text, file.path) if cells.is_judged(c) else cells.Census() for c, text in texts
    ]
    unspelled = [
        (column, text) for column, text in texts if column.kind is Kind.CATEGORY and not column.known
    ]
    odd = {(column, by_value(name)) for column, text in unspelled for name in odd_spellings(text)}
    return _FirstPass(piece, table.num_rows, censuses, odd)


def _refuse_two_spellings(surveys: Sequence[_FirstPass], mapper: Mapper) -> None:
    """One file with both 007 and 7 shows that they are two names. Two files with one each do not."""
    if not (odd := set().union(*(survey.odd for survey in surveys))):
        return
    pieces = [survey.piece for survey in surveys]
    files: dict[tuple[Column, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for piece, found in zip(pieces, mapper(partial(_spellings, values=odd), pieces), strict=True):
        for column, name in found:
            files[column, by_value(name)][name].add(piece.layout.file.path)
    for (column, _), by_name in files.items():
        for one, other in combinations(sorted(by_name), 2):
            if by_name[one].isdisjoint(by_name[other]):
                raise InputError(
                    f"Column {column.name!r} has {one!r} in {min(by_name[one])} and {other!r} in "
                    f"{min(by_name[other])}, which may be one name or two. Spell it one way in every file, "
                    "or tell the two apart with a letter."
                )


def _spellings(piece: ByteRange, values: set[tuple[Column, str]]) -> list[tuple[Column, str]]:
    columns = list({column for column, _ in values})
    return [
        (column, name)
        for column, texts in zip(columns, _select(parse(piece)[1], piece.layout, columns), strict=True)
        for name in as_names(tidy_text(pc.unique(texts)), (), column.name).drop_null().to_pylist()
        if (column, by_value(name)) in values
    ]


def _refuse_totals(table: Any, file: File) -> None:
    for column in table.columns if table.num_rows > 2 else ():
        text = column[-1].as_py() or ""
        if _TOTAL.fullmatch(text) and pc.index(column, text).as_py() == len(column) - 1:
            raise InputError(f"{file.path} ends in a row of totals ({text!r}), which is not data. Remove it.")
        if text:
            return


def _select(table: Any, layout: Layout, columns: Sequence[Column]) -> list[Any]:
    names = layout.file.with_keys(layout.names)
    return [
        table.column(index)
        if index < table.num_columns
        else layout.file.key_column(names[index], table.num_rows)
        for index in find_columns(columns, names, layout.file.path)
    ]
