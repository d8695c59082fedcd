import csv
import gzip
import io
import os
import threading
from decimal import Decimal

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dxgb.errors import InputError
from dxgb.io import csv_pieces, parquet_reading
from dxgb.io.columns import Column, Kind
from dxgb.io.reading import Table
from dxgb.io.writing import Output

CLEAN = "amount,count,city,member\n1234.5,1000,Zürich,true\n-0.25,2,New York,false\n,3,東京,true\n"
EXPECTED = pd.DataFrame(
    {
        "amount": [1234.5, -0.25, np.nan],
        "count": [1000, 2, 3],
        "city": ["Zürich", "New York", "東京"],
        "member": [True, False, True],
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(location, columns=None, **options):
    table = Table(str(location), **options)
    frame = table.read(
        columns or [Column(name) for name in table.others([])], ignored=None if columns else []
    )
    return frame.compute(scheduler="sync").reset_index(drop=True)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("-0.25", '"-0,25"'),
    "thousands commas": CLEAN.replace("1234.5,1000", '"1,234.5","1,000"'),
    "thousands points": EUROPEAN.replace("1234,5;1000", "1.234,5;1.000"),
    "thousands spaces": EUROPEAN.replace("1234,5;1000", "1\u00a0234,5;1 000"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "byte-order mark and Windows line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": CLEAN.replace("false\n", "false\n\n  \n,,,\n, , ,\n") + ",,\n\n",
    "title": "Sales, by city\n\n" + CLEAN,
    "title in a spreadsheet": "\ufeffVerkäufe;;;\n;;;\n" + EUROPEAN,
    "notes": "sep=,\n# Exported: 2024-01-31\n" + CLEAN,
    "spaces": CLEAN.replace("New York", '"New York"').replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": CLEAN.replace("e\n", "e,\n"),
    "pandas index": EXPECTED.to_csv(),
    "all quoted": EXPECTED.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "missing as NA": CLEAN.replace("\n,3", "\nNA,3"),
    "separate accents": CLEAN.replace("ü", "u\u0308"),
}


@pytest.mark.parametrize("form", FORMS)
def test_csv_as_people_save_it_reads_like_the_clean_file(saved, form):
    pd.testing.assert_frame_equal(read(saved(FORMS[form])), EXPECTED, check_dtype=False)


REFUSED = {
    "is empty": "",
    "not text in UTF-8": CLEAN.encode("utf-16"),
    'Save it as "CSV UTF-8"': ("a,b\n" + "1,x\n" * 100 + "2,Zürich\n").encode("cp1252"),
    "2 columns named 'a'": "a,a\n1,2\n",
    "a row of 2 fields among rows of 4: '5,6'": CLEAN + "5,6\n",
    "quote that is never closed": CLEAN + '5,6,"Oslo,true\n',
    "Row 3 of .* has '#DIV/0!' in column 'amount'": CLEAN.replace("\n,3", "\n#DIV/0!,3"),
    r"has '\$5' in column 'a', which is not a plain number": "a,b\n$5,1\n$6.50,2\n",
    "'31/01/2024' in column 'day': a date": "day,b\n31/01/2024,1\n01/02/2024,2\n",
    "'1,234' in column 'a', whose mark may stand for decimals or for thousands": 'a,b\n"1,234",1\n5,2\n',
    "'1.234' in column 'a', whose mark may stand": "a;b\n1.234;1\n5;2\n",
    "with a decimal point.*with a decimal comma": "a;b\n1.5;2,5\n",
    "row of totals": "shop,sales\nA,1\nB,2\nTotal,3\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_unclear_csv_is_refused_with_its_cause(saved, message):
    with pytest.raises(InputError, match=message):
        read(saved(REFUSED[message]))


def test_the_decimal_mark_can_be_given(saved):
    path = saved("a;b\n1,234;1\n5;2\n")
    assert read(path, decimal=",")["a"].tolist() == [1.234, 5]
    assert read(path, decimal=".")["a"].tolist() == [1234, 5]


@pytest.mark.parametrize("mark", [".", ","])
def test_types_hold_across_partitions_when_a_blank_decimal_or_name_comes_late(saved, monkeypatch, mark):
    monkeypatch.setattr(csv_pieces, "PIECE_BYTES", 10_000)
    text = "gap;decimal;name;code;real\n" + "1;2;;007;0.5\n" * 2000 + ";2.5;x;A1;NA\n"
    table = Table(str(saved(text.replace(".", mark))))
    frame = table.read([Column(name) for name in table.others([])])
    assert frame.npartitions == 3
    parts = [part.compute(scheduler="sync") for part in frame.partitions]
    assert all(part.dtypes.equals(frame.dtypes) for part in parts)
    assert parts[0].iloc[0].dropna().tolist() == [1, 2, "007", 0.5]
    assert parts[-1].iloc[-1].dropna().tolist() == [2.5, "x", "A1"]


def test_a_late_bad_number_is_named_by_its_row(saved, monkeypatch):
    monkeypatch.setattr(csv_pieces, "PIECE_BYTES", 5000)
    with pytest.raises(InputError, match=r"Row 2,001 of .* has 'about 3'"):
        read(saved("a,b\n" + "1.5,2\n" * 2000 + "about 3,2\n"))


@given(
    texts=st.lists(st.text('a,"\n\r', max_size=8), min_size=1, max_size=20),
    piece_bytes=st.integers(3, 60),
    line_end=st.sampled_from(["\r\n", "\n"]),
)
def test_a_csv_gives_the_same_rows_wherever_it_is_cut(texts, piece_bytes, line_end):
    rows = [[str(number), f"<{text}>"] for number, text in enumerate(texts)]
    content = io.StringIO()
    csv.writer(content, lineterminator=line_end, quoting=csv.QUOTE_ALL).writerows([["n", "text"], *rows])
    fsspec.filesystem("memory").pipe_file("/cut.csv", content.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_pieces, "PIECE_BYTES", piece_bytes)
        found = read("memory://cut.csv", [Column("n", Kind.VERBATIM), Column("text", Kind.VERBATIM)])
    assert found.to_numpy().tolist() == rows


def test_columns_are_read_as_asked_whatever_they_look_like(saved):
    path = saved("ID,Code,Size,region,note\n01,007,12.0,NA,x\n,,,,y\n")
    columns = [
        Column("id", Kind.VERBATIM),
        Column("code", Kind.CATEGORY),
        Column("size", Kind.CATEGORY, known=("12", "XL")),
        Column("region", Kind.CATEGORY, known=(" NA",)),
    ]
    frame = read(path, columns)
    assert frame.iloc[0].to_dict() == {"id": "01", "code": "007", "size": "12", "region": " NA"}
    assert frame.iloc[1].isna().all()
    with pytest.raises(InputError, match="'x' in column 'note', where the model needs a number"):
        read(path, [Column("note", Kind.NUMBER)])


def test_a_folder_is_read_in_natural_order_by_column_name(saved, tmp_path):
    saved("a,b\n1,x\n", "in [new]/day2.CSV")
    saved(gzip.compress(b"b;a\ny;2,5\n"), "in [new]/day10.csv.gz")
    saved("a,b\n", "in [new]/day11.csv")
    for name in ["_SUCCESS", "part-0.csv", "README.md", "_temporary/day1.csv"]:
        saved("", f"in [new]/{name}")
    assert read(tmp_path / "in [new]").to_dict("list") == {"a": [1, 2.5], "b": ["x", "y"]}
    assert read(tmp_path / "in*" / "day2*")["a"].tolist() == [1]


def test_hives_empty_files_are_skipped_but_no_other(saved, tmp_path):
    saved({"a": [1]}, "hive/000001_0")
    for name in ["000000_0", "000002_0_copy_1"]:
        saved("", f"hive/{name}")
    assert read(tmp_path / "hive")["a"].tolist() == [1]
    saved("", "hive/monday")
    with pytest.raises(InputError, match="monday is not a whole Parquet file"):
        read(tmp_path / "hive")


@pytest.mark.parametrize("location", ["days", "days/*"])
def test_linked_folders_are_read_and_each_only_once(saved, tmp_path, location):
    saved("x\n1\n", "days/one/a.csv")
    saved("x\n2\n", "archive/a.csv")
    (tmp_path / "days/two").symlink_to(tmp_path / "archive")
    (tmp_path / "days/latest").symlink_to(tmp_path / "days/one")
    (tmp_path / "days/one/again").symlink_to(tmp_path / "days")
    assert sorted(read(tmp_path / location).x) == [1, 2]


def test_a_folder_that_cannot_be_listed_is_refused_unless_it_is_hidden(saved, tmp_path, monkeypatch):
    def scandir(path, listing=os.scandir):
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied")
        return listing(path)

    monkeypatch.setattr(os, "scandir", scandir)
    for name in ("open", "_closed"):
        saved("x\n1\n", f"{name}/a.csv")
    assert len(read(tmp_path)) == 1
    saved("x\n1\n", "closed/a.csv")
    with pytest.raises(InputError, match="closed: Permission denied"):
        read(tmp_path)


def test_a_compressed_file_too_large_for_one_task_is_refused(saved, monkeypatch):
    monkeypatch.setattr(csv_pieces, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="Unpack it"):
        read(saved(gzip.compress(b"a,b\n" + b"1,2\n" * 1000), "big.csv.gz"))


@pytest.mark.parametrize(
    ("second", "name", "message"),
    [
        ({"b": [1]}, "2.parquet", "2.parquet has no column 'a'"),
        ({"a": [1], "b": [1]}, "2.parquet", "2.parquet has columns that .*1.parquet lacks: 'b'"),
        ({"a": ["x"]}, "2.parquet", "has string in column 'a', where the files before it have int64"),
        ("PAR1 cut short", "2.parquet", "2.parquet is not a whole Parquet file"),
        ("a\n1\n", "2.csv", "files of several kinds"),
    ],
)
def test_files_that_disagree_are_refused(saved, tmp_path, second, name, message):
    saved({"a": [1]}, "1.parquet")
    saved(second, name)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_a_column_that_only_later_files_have_can_be_ignored(saved, tmp_path):
    saved("a\n1\n", "1.csv")
    saved("a,Note\n2,x\n", "2.csv")
    table = Table(str(tmp_path))
    assert table.others(["note"]) == ["a"]
    assert len(table.read([Column("a")], ignored=["note"]).compute(scheduler="sync")) == 2


def test_parquet_files_agree_on_types_and_take_columns_from_their_folders(saved, tmp_path):
    saved({"a": [1], "b": pa.nulls(1)}, "month=1/city=New%20York/000000_0")
    saved({"b": pa.array(["x"]).dictionary_encode(), "a": [2.5]}, "month=2/city=Oslo/000000_0")
    expected = {"a": [1, 2.5], "b": [None, "x"], "month": [1, 2], "city": ["New York", "Oslo"]}
    pd.testing.assert_frame_equal(read(tmp_path), pd.DataFrame(expected))


def test_parquet_is_split_between_row_groups_and_its_index_is_no_feature(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_reading, "PARTITION_CELLS", 60)
    frame = pd.DataFrame({"a": range(100)}, index=pd.Index([f"k{n}" for n in range(100)], name="key"))
    frame.to_parquet(tmp_path / "data.parquet", row_group_size=10)
    table = Table(str(tmp_path / "data.parquet"))
    assert table.others([]) == ["a"]
    assert table.read([Column("a")]).map_partitions(len).compute(scheduler="sync").tolist() == [
        30,
        30,
        30,
        10,
    ]
    assert read(tmp_path, [Column("key"), Column("a")]).equals(frame.reset_index())


def test_text_that_a_spreadsheet_would_run_is_written_as_text(tmp_path):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =A1", "-1.5", "-", "a=b", 'say "a,b"']
    table = pa.table({"=name": texts, "value": [-1.5] * len(texts)})
    assert Output(str(tmp_path / "out.csv")).write_table([table[:5], table[5:]]) == len(texts)
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["'=name", "value"]
    assert rows == [[f"'{text}" if n < 5 else text, "-1.5"] for n, text in enumerate(texts)]


@pytest.mark.parametrize("name", ["out.parquet", "new/out[1]*.tsv", "out.csv.gz", "out"])
def test_an_output_has_the_very_name_given_and_reads_back(tmp_path, name):
    table = pa.table({"a": [1.5, 2.5], "b": ["x", "y"]})
    Output(str(tmp_path / name)).write_table([table[:0], table[:1], table[1:]])
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / name]
    assert read(tmp_path / name).to_dict("list") == table.to_pydict()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(saved, tmp_path):
    def tables():
        yield pa.table({"a": [1]})
        raise KeyboardInterrupt

    path = saved("old")
    with pytest.raises(KeyboardInterrupt):
        Output(str(path)).write_table(tables())
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_link_a_mode_and_a_pipe_survive_being_written(saved, tmp_path):
    target, link, pipe = saved("old"), tmp_path / "latest.csv", tmp_path / "pipe"
    target.chmod(0o600)
    link.symlink_to(target)
    os.mkfifo(pipe)
    heard = []
    listener = threading.Thread(target=lambda: heard.append(pipe.read_text()), daemon=True)
    listener.start()
    for path in (link, pipe):
        Output(str(path)).write_table([pa.table({"a": [1]})])
    listener.join()
    assert [target.read_text(), *heard] == ["a\n1\n"] * 2
    assert link.is_symlink() and pipe.is_fifo() and target.stat().st_mode & 0o777 == 0o600


def test_an_output_that_cannot_or_must_not_be_written_is_refused_at_once(saved, tmp_path):
    data = saved(CLEAN)
    for location, message in [
        (tmp_path, "is a folder"),
        (data / "out", "Cannot write"),
        (data, "an input too"),
    ]:
        with pytest.raises(InputError, match=message):
            Output(str(location), inputs=Table(str(data)).files)


def test_brackets_in_an_outputs_path_are_no_pattern_on_a_store_that_cannot_rename(tmp_path):
    url = f"memory://{tmp_path.name}/day[1]/out.csv"
    Output(url).write_table([pa.table({"a": [1]})])
    store = fsspec.filesystem("memory")
    assert [store.cat_file(path) for path in store.find(tmp_path.name)] == [b"a\n1\n"]
    assert store.isfile(url)


CODE = 4006381333931


@pytest.mark.parametrize("known", [(), (str(CODE), "12")])
@pytest.mark.parametrize(
    "content",
    [
        {"a": [CODE, 12, None]},
        {"a": [float(CODE), 12.0, np.nan]},
        {"a": [Decimal(f"{CODE}.00"), Decimal("12.00"), None]},
        {"a": pa.array([f"{CODE}.0", "12", None]).dictionary_encode()},
        "a,b\n4.006381333931e+12,1\n12.00,1\n,1\n",
        "a;b\n4006381333931,0;1\n1.2E1;1\n;1\n",
    ],
)
def test_a_code_has_one_name_in_every_type_and_notation(saved, content, known):
    names = read(saved(content, "data"), [Column("a", Kind.CATEGORY, known)]).a
    assert names[:2].tolist() == [str(CODE), "12"] and pd.isna(names[2])


@pytest.mark.parametrize(
    ("values", "known", "expected"),
    [
        ([7, 12], ("007", "012"), ["007", "012"]),
        (["007", "2.50"], ("7", "2.5"), ["7", "2.5"]),
        (["7", "007", "12E3", "1.10", "1.1"], (), ["7", "007", "12E3", "1.10", "1.1"]),
        (pa.array([0.1, -0.0], pa.float32()), (), ["0.1", "0"]),
        ([True], ("False", "True"), ["True"]),
        ([pd.Timestamp("2024-01-31")], ("2024-01-31",), ["2024-01-31"]),
    ],
)
def test_a_category_takes_the_models_spelling_of_its_value(saved, values, known, expected):
    assert read(saved({"a": values}, "data"), [Column("a", Kind.CATEGORY, known)]).a.tolist() == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pa.array([float(CODE)], pa.float32()), "float of 32 bits"),
        ([2.0**60], "float of 64 bits"),
        (["4.00638E+12"], "a spreadsheet has cut off"),
        (["7"], "a new name or any of the categories '007'"),
        ([1.1], "any of the categories '1.1', '1.10'"),
    ],
)
def test_a_code_that_may_be_several_is_refused(saved, values, message):
    with pytest.raises(InputError, match=message):
        read(saved({"a": values}, "data"), [Column("a", Kind.CATEGORY, ("1.1", "1.10", "007"))])


@pytest.mark.parametrize("kind", [Kind.CATEGORY, Kind.CODE, Kind.VERBATIM])
def test_files_that_store_a_code_in_different_types_agree_on_it(saved, tmp_path, kind):
    for number, value in enumerate([2**60 + 1, float(CODE), Decimal(f"{CODE}.00"), str(CODE)]):
        saved({"a": [value]}, f"{number}.parquet")
    saved({"b": [0]}, f"a={CODE}/4.parquet")
    assert read(tmp_path, [Column("a", kind)]).a.tolist() == [str(2**60 + 1), *[str(CODE)] * 4]


def test_long_codes_keep_their_digits_beside_a_missing_value_and_in_the_output(saved, tmp_path):
    for content in ({"a": [2**59 + 1, None]}, f"a,b\n{2**59 + 1},1\n,1\n"):
        assert read(saved(content, "data"), [Column("a", Kind.CODE)]).a.cat.categories.tolist() == [2**59 + 1]
    Output(str(tmp_path / "out.csv")).write_table([pa.table({"id": [float(CODE)]})])
    assert (tmp_path / "out.csv").read_text() == f"id\n{CODE}\n"


def test_a_folders_key_does_not_round_the_column_in_other_files(saved, tmp_path):
    saved({"a": [Decimal("2.5")]}, "1.parquet")
    saved({"b": [0]}, "a=3/2.parquet")
    assert read(tmp_path, [Column("a")]).a.tolist() == [2.5, 3]


@pytest.mark.parametrize(("one", "other"), [("007", "7"), ("2.5", "2.50")])
def test_two_spellings_are_two_names_only_if_one_file_has_both(saved, tmp_path, one, other):
    saved(f"a\n{one}\n", "1.csv")
    saved(f"a\n{other}\n", "2.csv")
    with pytest.raises(InputError, match=f"has '{one}' in .*1.csv and '{other}' in .*2.csv"):
        read(tmp_path, [Column("a", Kind.CATEGORY)])
    saved(f"a\n{one}\n{other}\n", "2.csv")
    assert read(tmp_path, [Column("a", Kind.CATEGORY)]).a.tolist() == [one, one, other]


def mostly(placeholder):
    return "a,b\n" + "".join(f"{row / 4 if row % 5 > 2 else placeholder},1\n" for row in range(1000))


@pytest.mark.parametrize("placeholder", ["-", ".", " -- ", "\u2014"])
def test_a_dash_or_a_point_among_numbers_is_a_missing_value(saved, placeholder):
    np.testing.assert_array_equal(read(saved(mostly(placeholder))).a[:5], [np.nan] * 3 + [0.75, 1])


@pytest.mark.parametrize("placeholder", ["unknown", "k.A.", "<0.5", "#VALUE!"])
def test_a_word_in_most_rows_does_not_make_names_of_numbers(saved, placeholder):
    with pytest.raises(InputError, match=f"has '{placeholder}' in column 'a', which is not a plain number"):
        read(saved(mostly(placeholder)))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    "lines", [["a", "", "1", '""', " ", "2", ""], ["a,b", ",", "1,", "", ",", " , ", "2,", ","]]
)
def test_empty_rows_keep_their_places_if_asked_wherever_the_file_is_cut(saved, monkeypatch, lines, line_end):
    path = saved(line_end.join([*lines, ""]))
    for piece_bytes in (1, 2, 3, 5, 1000):
        monkeypatch.setattr(csv_pieces, "PIECE_BYTES", piece_bytes)
        assert read(path, keep_empty_rows=True).a.fillna(0).tolist() == [0, 1, 0, 0, 2, 0]
    assert read(path).a.tolist() == [1, 2]


@pytest.mark.parametrize(
    "location", ["lake/sales", "lake/sales/day=1", "lake/sales/*/*.parquet", "lake", "link"]
)
@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark streaming"),
    ],
)
def test_a_table_with_a_log_of_its_own_is_refused(saved, tmp_path, marker, name, location):
    part = saved({"a": [1]}, "lake/sales/day=1/part-0.parquet")
    saved("{}", f"lake/sales/{marker}")
    (tmp_path / "link").symlink_to(part.parent)
    with pytest.raises(InputError, match=f"lake/sales is a table in the {name} format.*Read it with"):
        read(tmp_path / location)
    assert len(read(part)) == 1


def test_hives_transactions_are_refused_but_not_folders_that_are_named_alike(saved, tmp_path):
    for folder in ("base_20240131", "delta_1_2", "metadata"):
        saved({"a": [1]}, f"{folder}/0.parquet")
    assert len(read(tmp_path)) == 3
    saved({"a": [1]}, "delta_0000002_0000002_0000/0.parquet")
    with pytest.raises(InputError, match="Hive ACID"):
        read(tmp_path)
