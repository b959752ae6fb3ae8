"""Files as people save them give the clean file's values, or a message with the line, the cause and the way on."""

import csv
import gzip
import io
import json
import pickle

import numpy as np
import openpyxl
import polars
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import thetahat as th
from thetahat.data.files import delimited, opening
from thetahat.data.files.dialect import split
from thetahat.data.files.opening import read_table

VALUES = [1234.5, 87.25, 2500.75, 310.0, 45.5, 999.125]
SITES = ["Süd", "Nord", "Süd", "West", "Nord", "West"]


def text(separator=",", number=repr, header=("site", "load"), end="\n"):
    rows = [header, *((site, number(value)) for site, value in zip(SITES, VALUES, strict=True))]
    return "".join(separator.join(row) + end for row in rows)


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def table(content, **options):
    return read_table(io.BytesIO(content.encode() if isinstance(content, str) else content), **options)


def workbook(*sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets:
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def parquet():
    polars.DataFrame({"Site": SITES, "load ": VALUES}).write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


ROWS = [["site", "load"], *map(list, zip(SITES, VALUES, strict=True))]
RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
SAME = {
    "clean": text(),
    "tabs": text("\t"),
    "bars": text("|"),
    "spaces": text("   "),
    "semicolons": text(";"),
    "decimal commas": text(";", lambda value: repr(value).replace(".", ",")),
    "thousands points": text(";", german),
    "thousands commas": text(",", '"{:,}"'.format),
    "thousands spaces": text(";", lambda value: german(value).replace(".", "\u202f")),
    "thousands apostrophes": text(";", lambda value: f"{value:,}".replace(",", "'")),
    "exponents": text(",", "{:.8E}".format),
    "space after the separator": text(", "),
    "windows": text(end="\r\n"),
    "old mac": text(end="\r"),
    "byte-order mark": text().encode("utf-8-sig"),
    "unicode text": text("\t", end="\r\n").encode("utf-16"),
    "utf-16 with no mark": text().encode("utf-16-be"),
    "decomposed accents": text().replace("ü", "u\u0308"),
    "title": "Loads, 2024\n\n" + text(),
    "padded title": "Loads;\n;\n" + text(";"),
    "export details": "Exported: today\nBy,the logger\n\n" + text(),
    "a comment that names another encoding": "# exported with charset=cp1252\n" + text(),
    "comments": "# logger 7\n# loads\n" + text(),
    "comments among the rows": text().replace("West", "# it's 5\", or so\n#\nWest") + "# end\n",
    "more comments than rows": "# a, b, c\n#\n" * 500 + text(),
    "a comment as the header": "# logger 7\n# " + text(),
    "rdb": "# Gauge\n" + text("\t").replace("load\n", "load\n15s\t8n\n"),
    "r": '"site" "load"\n' + "".join(f'"{i}" "{s}" {v}\n' for i, (s, v) in enumerate(ROWS[1:], 1)),
    "r with tabs": "site\tload\n" + "".join(f"r{i}\t{s}\t{v}\n" for i, (s, v) in enumerate(ROWS[1:], 1)),
    "trimmed tails": text(header=("site", "load", "code", "note")).replace("87.25", "87.25,6,late"),
    "all quoted, with spaces": "".join(f'"{s}" , "{v}"\n' for s, v in ROWS),
    "addresses": text(header=("site", "load", "address"), number='{},"12 Main St, Apt 4\nSpringfield, IL"'.format),
    "inches": text(header=("site", "load", "size"), number='{},5" disk'.format),
    "a code fence": f"```csv\n{text()}```\n",
    "separator line": "sep=;\n" + text(";"),
    "blank rows": text(end="\n\n") + ",\n,\n",
    "trailing separator": text(end=",\n"),
    "header case and spaces": text(header=(" SITE", "Load  ")),
    "parquet": parquet(),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "json array": json.dumps(RECORDS, indent=1),
    "xlsx": workbook(("data", ROWS)),
    "xlsx with notes and a title": workbook(("notes", [["Read me"]]), ("data", [["Loads"], [], *ROWS])),
}


@pytest.mark.parametrize("form", SAME)
def test_forms_give_the_clean_values(form):
    read = table(SAME[form])
    assert read.numbers("load").tolist() == VALUES
    assert read.column("site").tolist() == SITES


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1.5\n2.5\n4\n", [1.5, 2.5, 4]),
        ("1.5 2.5 4", [1.5, 2.5, 4]),
        ("1.5, 2.5, 4\n", [1.5, 2.5, 4]),
        ("1.5,2.5,4\n", [1.5, 2.5, 4]),
        ("7", [7]),
        ("1,5\n2,25\n4\n", [1.5, 2.25, 4]),
        ("size\n1,5\n2,5\n4,0\n", [1.5, 2.5, 4]),
        ("size\n987\n1,234\n12,345\n", [987, 1234, 12345]),
        ("size\n1,234,567\n2,345\n", [1234567, 2345]),
        ("size\n1.234\n2.345\n", [1.234, 2.345]),
        ("Sizes of the parts\nsize\n1\n2\n4\n", [1, 2, 4]),
        ("Sizes\n\nsize\n1\n2\n4\n", [1, 2, 4]),
        ("size in mm\n−1.5\n２\n", [-1.5, 2]),
        ("2019 sales\n3\n4\n5\n", [3, 4, 5]),
        ("t °C,€\n1,2\n3,4\n", [2, 4]),
        ("1 10.5\n2 11.5\n3 12\n", [10.5, 11.5, 12]),
        ("# t y\n1 10.5\n2 11.5\n", [10.5, 11.5]),
        ("#t y\n1 10.5 # odd\n#2 99\n3 11.5\n", [10.5, 11.5]),
        ('"a" "b"\n"Mazda RX4" 1 2\n"Fiat, 1" 3 4\n"Z" 1 1\n', [2, 4, 1]),
        ("a,b\n1,5\n2,6\n", [5, 6]),
        ("g\ty\n\t987\n\t12\n", [987, 12]),
        ('g,y\n"# 1",5\n"# 2",6\n', [5, 6]),
        ('n,address,y\n5,"Elm Road\n10115",7\n6,x,8\n', [7, 8]),
        ("ok\nTRUE\nfalse\nYes\n", [1, 0, 1]),
        ('y\n1\n""\n3\n', [1, np.nan, 3]),
        ("a,NA\nb,1.5\na,2\n", [np.nan, 1.5, 2]),
        ("n/a\n1\n2\n", [np.nan, 1, 2]),
        ("g,y\na,\nb,\nc,3\nd,4\n", [np.nan, np.nan, 3, 4]),
        ("g,y\n" + "a,\n" * 300 + "c,3\n", [*[np.nan] * 300, 3]),
        ("y\n0\n1\n1\n2\n1\n5\n", [0, 1, 1, 2, 1, 5]),
    ],
)
def test_the_last_column_of_small_files(content, expected):
    read = table(content)
    np.testing.assert_array_equal(read.numbers(read.names[-1]), expected)


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ('y\n"1,234"\n"2,345"\n', r"'1,234' in line 2.*1234 or 1.234", {"decimal": "."}, [1234, 2345]),
        ("y\n1,234\n2,345\n", r"'1,234' in line 2.*decimal=','", {"decimal": ","}, [1.234, 2.345]),
        ("g;y\na;1.234\nb;2.345\n", r"'1.234' in line 2", {"decimal": ","}, [1234, 2345]),
        ("g\ty\na\t987\nb\t1.234\n", r"'1.234' in line 3", {"decimal": ","}, [987, 1234]),
        ('g,y\na,1\n"b,NA\nc",3\n', "Line 3 opens a quotation", {"multiline": False}, [1, np.nan, 3]),
        ("1,5\n2,5\n", "one number or several", {"decimal": ","}, [1.5, 2.5]),
        ("1,5\n2,5\n", "one number or several", {"separator": ","}, [5, 5]),
        ("y\nkg\n1\n2\n", r"'kg' in line 2.*units.*skip_lines=\[2\]", {"skip_lines": [2]}, [1, 2]),
        ("x,y\ns,m/s\n1,3\n2,4\n", r"'m/s' in line 2.*units", {"skip_lines": [2]}, [3, 4]),
        ("g,y\na,1\nb,2\nTotal,3\n", r"Total or summary row in line 4", {"skip_lines": [4]}, [1, 2]),
        ("g,y\na,1\nb,2\nGrand total (all),3\n", r"summary row in line 4", {"skip_lines": [4]}, [1, 2]),
        ("g,y\na,1\nb,2\nMean,1.5\n", r"line 4.*keep_totals", {"keep_totals": True}, [1, 2, 1.5]),
        ("y\n1.5\n2\n3\n4\n\n10.5\n", r"line 7.*sum of the values", {"skip_lines": [7]}, [1.5, 2, 3, 4]),
        ("g,y\na,1\nb,2\nMedian,1.5\n", "summary row in line 4", {"skip_lines": [4]}, [1, 2]),
        ("g,y\na,1\nb,2\nc,4\nd,7\n,3.5\n", "line 6.*mean of the values", {"skip_lines": [6]}, [1, 2, 4, 7]),
        ("g,y\na,1\nb,2\nA total,3\n" + "c,9\n" * 6, "line 4.*'A total'", {"skip_lines": [4]}, [1, 2] + [9] * 6),
        ("y\n1\n2\nlost\n3\n", r"'lost' in line 4.*na=\['lost'\]", {"na": ["lost"]}, [1, 2, np.nan, 3]),
        ("g,y\na,1\ng,y\nb,2\nc,3\n", "line 3.*repeats the header", {"skip_lines": [3]}, [1, 2, 3]),
        ("g,y\na,1\nb,2,5\nc,3\n", "Line 3.*3 cells", {"skip_lines": [3]}, [1, 3]),
        ("g,y\na,1\nb,2\nc,3\nSource: us\n", "Line 5.*1 cell", {"skip_lines": [5]}, [1, 2, 3]),
        ("site,2023\na,1.5\nb,2.5\n", "names of the columns or", {"header": True}, [1.5, 2.5]),
        ("0\n1.5\n2.5\n3.5\n4.5\n0.5\n", "names of the columns or", {"header": True}, [1.5, 2.5, 3.5, 4.5, 0.5]),
    ],
)
def test_what_is_unclear_is_refused_and_the_option_named_settles_it(content, message, options, expected):
    def last_column(**options):
        read = table(content, **options)
        return read.numbers(read.names[-1])

    with pytest.raises(th.DataError, match=message):
        last_column()
    np.testing.assert_array_equal(last_column(**options), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("y\n", "no rows"),
        ("y\n1\n<0.05\n2\n", r"'<0.05' in line 3.*censored"),
        ("y\n<0.05\n1\n2\n", r"'<0.05' in line 2"),
        ("y\n1\nn/a\n2\n", r"line 3 \('n/a'\).*missing='drop'"),
        ("y\n1\n#DIV/0!\n2\n", r"line 3 \('#DIV/0!'\)"),
        (workbook(("s", [[], ["y"], [1], ["#DIV/0!"], [2]])), r"row 4 \('#DIV/0!'\)"),
        ("y\n\nabout 3\n1\n2\n", "'about 3' in line 3"),
        ("y\n5%\n6%\n", "line 2.*not a plain number"),
        ("y\n1\n10²\n", "line 3"),
        ("y\n1\n1_0\n", "line 3"),
        ("g;y\na;1.5\nb;2.5\nc;3,5\n", "line 4.*decimal mark"),
        ('Title\n\ng,y\n"two\nlines",1\n\nb,-2\n', "-2 in line 7"),
        ('g,y\n"a,1\nb,2\nc",3\nd,4\n', "Line 2.*quotation"),
        ('g,h,y\na,b,1\n",",2\nc,d,4\n', "Line 3.*ditto marks"),
        ('{"y": 1}\n\n{"y": -2}\n', "-2 in line 3"),
        ('{"y": 1}\n{"y": 2,}\n', "Line 2 is not valid JSON"),
        ("y,y\n1,2\n3,4\n", "2 columns are called"),
        (b"\x1f\x8b\x08\x00\x00\x00\x81\x8d", "not a table"),
        (gzip.compress(b"y\n1\n2\n", mtime=0), "not a table"),
        (b"PK\x03\x04 cut short", "Cannot read the workbook"),
        (b"PAR1 cut short", "Cannot read the Parquet"),
        (("a," * 20_001 + "\n") + "1," * 20_001, "limit is 20,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_named_with_their_line(content, message):
    with pytest.raises(th.DataError, match=message):
        th.fit("y", "gamma", data=table(content))


def test_only_the_columns_in_use_must_be_clean(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y,z\n1,2,oops\n2,3.5,1\nlost,4,2\n4,7,3\n")
    assert th.fit("y", "normal", data=path).params["mu"] == pytest.approx(4.125)
    with pytest.raises(th.DataError, match=r"'lost' in line 4.*labels=\['x'\]"):
        th.fit("y ~ x", "normal", data=path)
    assert read_table(path, labels=["x"]).column("x").tolist() == ["1", "2", "lost", "4"]


def test_a_column_called_c_does_not_hide_the_function_of_formulas():
    read = table("c,G,y\n9,1,1\n8,1,2\n7,2,4\n6,2,7\n")
    assert th.fit("Y ~ C(g)", "normal", data=read).params["mu.C(g)[T.2]"] == pytest.approx(4)


def test_typed_numbers_are_never_taken_for_thousands():
    read = table(workbook(("s", [["a", "y"], ["1,5", 1.234], ["2,5", 2.345]])))
    assert read.numbers("y").tolist() == [1.234, 2.345]


def test_limits_in_cells_become_ranges():
    assert table("g;y\na;<0,05\nb;2\n").ranges("y")[1].tolist() == [0.05, 2]
    lower, upper = table("y\n<0.05\n0.3\n≥ 9\n").ranges("y")
    assert (lower.tolist(), upper.tolist()) == ([-np.inf, 0.3, 9], [0.05, 0.3, np.inf])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8-sig", "utf-8", "mac-roman"])
def test_an_encoding_can_be_named(encoding):
    raw = text().encode("utf-8-sig" if encoding == "utf-8" else encoding)
    assert table(raw, encoding=encoding).column("site").tolist() == SITES


def test_bytes_that_are_not_utf8_matter_only_where_they_are_used():
    read = table(text().encode("cp1252"))
    assert read.numbers("load").tolist() == VALUES
    with pytest.raises(th.DataError, match="'site' in line 2.*encoding='cp1252'"):
        read.column("site")
    for encoding in ("ascii", "no such", "hex"):
        with pytest.raises(th.DataError, match="Name another encoding"):
            table(text(), encoding=encoding)


def test_a_stream_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(opening, "LARGEST_WHOLE", 10)
    with pytest.raises(th.DataError, match="CSV or Parquet file"):
        table(text())


@pytest.mark.parametrize("form", [form for form in SAME if not form.startswith(("xlsx", "json", "parquet"))])
def test_a_file_read_in_parts_gives_the_same_rows(form, tmp_path, monkeypatch):
    raw = SAME[form].encode() if isinstance(SAME[form], str) else SAME[form]
    (path := tmp_path / "a.csv").write_bytes(raw)
    whole = read_table(path)
    monkeypatch.setattr(opening, "LARGEST_WHOLE", 0)
    rows = pickle.loads(pickle.dumps(read_table(path).select(["load"])))
    assert [value for part in rows.readers for value in part().numbers("load")] == VALUES
    assert [part().place(row) for part in rows.readers for row in range(len(part()))] == list(
        map(whole.place, range(6))
    )


def outcome(content, **options):
    try:
        read = table(content, **options)
        return [
            (read.column(name).astype(str).tolist(), list(map(read.place, range(len(read))))) for name in read.names
        ]
    except th.DataError as error:
        return str(error)


CELLS = st.sampled_from(
    ["1", "2.5", "-3e2", " 4", "", " ", "NA", "nan", "1,5", '"7"', '"a,b"', '"a\nb"', "x", "1.234", "<1", "inf"]
    + ['"', '5"', '"a" b', ' "7"', '""', "#", "# a", "#1"]
)
ROW = st.lists(CELLS, min_size=2, max_size=2) | st.lists(CELLS, min_size=1, max_size=3)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(ROW, max_size=4), st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.sets(st.integers(7, 9)))
def test_regular_text_is_read_as_the_rules_for_odd_rows_would_read_it(rows, separator, end, skipped):
    content = "".join(separator.join(row) + end for row in [["a", "b"], *[["1", "2"]] * 6, *rows])
    direct = outcome(content, skip_lines=skipped)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited.DelimitedPart, "_is_regular", lambda *_: False)
        assert outcome(content, skip_lines=skipped) == direct


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text('01,.;"\t\n\r -ax<{[', max_size=30))
def test_any_text_gives_a_table_or_a_message(content):
    assert outcome(content)


@pytest.mark.parametrize("repeats", [10, 60_000])
def test_a_label_that_says_total_is_data_unless_it_adds_up(tmp_path, repeats):
    rows = "free,1.5\nbound,2.25\ntotal lead,4.5\n" * repeats
    (path := tmp_path / "lead.csv").write_text(f"kind,y\n{rows}")
    assert len(th.read_table(path).numbers("y")) == 3 * repeats
    path.write_text(f"kind,y\na,1\nb,2\nSubtotal,3\n{rows}")
    with pytest.raises(th.DataError, match="line 4.*Subtotal"):
        th.read_table(path).numbers("y")


def test_codes_that_differ_in_leading_zeros_stay_apart(tmp_path):
    (path := tmp_path / "codes.csv").write_text("zip,month,y\n01234,01,1.5\n1234,02,2.5\n01234,11,3.5\n1234,12,5\n")
    assert list(th.fit("y", "normal", data=path, by="zip")) == ["01234", "1234"]
    assert th.read_table(path).column("month").tolist() == [1, 2, 11, 12]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.lists(st.text('a1,"\n', max_size=5), min_size=2, max_size=2), min_size=1, max_size=5),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_what_the_standard_library_writes_is_cut_into_the_same_cells(rows, quoting):
    rows = [["x", *row] for row in rows]
    csv.writer(written := io.StringIO(), quoting=quoting, lineterminator="\n").writerows(rows)
    assert [row.cells for row in split(written.getvalue(), ",", multiline=True)] == rows
