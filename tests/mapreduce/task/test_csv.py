"""CSV as people save it."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mapreduce import InvalidJob, Job, JobFailed
from tests.mapreduce.conftest import Local

TOWNS = [{"town": "Graz", "n": "3"}, {"town": "Lyon", "n": "4"}]
TABLE = "town,n\nGraz,3\nLyon,4\n"


class Rows(Job):
    input_format = "csv"

    def mapper(self, offset, row):
        yield offset, row


def run(local, data, **parts):
    return local.run(type("Set", (Rows,), parts), data)


def rows(local, data, **parts):
    return [row for _, row in run(local, data, **parts).pairs]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "above",
    [
        "",
        "\n\n",
        "sep=,\n",
        "\ufeffsep=,\nVisits\n",
        "Visits in May\n",
        "Visits in May\n\n",
        '"Visits, in May",\n,\n',
        "Visits\nby town\n\n",
        "Made on,May,3,2027\nBy,the,night,shift\n\n",
        "# made by the nightly export\n",
        "# a,b,c\n#\n## d\n",
        "# again\n" * 500,
    ],
    ids=lambda above: repr(above[:20]),
)
def test_every_way_of_saving_gives_the_clean_files_rows(local, above, delimiter, ending):
    finished = run(local, (above + TABLE).replace(",", delimiter).replace("\n", ending))
    assert [row for _, row in finished.pairs] == TOWNS
    assert finished.counters.get("lines_above_header", 0) == above.count("\n")


def test_each_file_has_a_dialect_of_its_own(local):
    texts = [TABLE, "Title\n" + TABLE.replace(",", ";"), "", "n\ttown\n3\tGraz\n4\tLyon"]
    paths = [local.file(text, f"{number}.csv") for number, text in enumerate(texts)]
    assert rows(local, paths) == TOWNS * 3


@pytest.mark.parametrize(
    "text, expected",
    [
        ("Prices\na;b\n1,5;2,5\n3,5;4,5\n", [{"a": "1,5", "b": "2,5"}, {"a": "3,5", "b": "4,5"}]),
        ("a;b;c, d\n4;5;6,5\n", [{"a": "4", "b": "5", "c, d": "6,5"}]),
        ("a,b;c,d\n1,2,3\n", [{"a": "1", "b;c": "2", "d": "3"}]),
        ("Visits, May\n\ntown;n\nGraz;3\nLyon;4\n", TOWNS),
        ("Made,May,\n,,\na,b,c\n1,2,3\n", [{"a": "1", "b": "2", "c": "3"}]),
        ("sep=:\ntown:n\nGraz:3\nLyon:4\n", TOWNS),
        ("id,tags\n1,a|b|c\n", [{"id": "1", "tags": "a|b|c"}]),
        ("#id,n\n#fff,3\n# x,4\n", [{"#id": "#fff", "n": "3"}, {"#id": "# x", "n": "4"}]),
        ("#\tn\n1\t3\n", [{"#": "1", "n": "3"}]),
        ('town\nGraz\n""\nLyon\n \n', [{"town": "Graz"}, {"town": ""}, {"town": "Lyon"}]),
        ("town\nGraz\nLyon\nA;b\nC;d\n", [{"town": t} for t in ("Graz", "Lyon", "A;b", "C;d")]),
        ("town\r\r\nGraz\r\r\nLyon\r\r\n", [{"town": "Graz"}, {"town": "Lyon"}]),
        ('town\n"Graz, AT"\n', [{"town": "Graz, AT"}]),
        ("town,n\n\nGraz,3\n  \n,\nLyon,4\n", TOWNS),
        ('a, "b"\n1, "x, y"\n', [{"a": "1", "b": "x, y"}]),
        ("a,b\n1, x\n", [{"a": "1", "b": " x"}]),
        (",a\n0,x\n", [{"": "0", "a": "x"}]),
        ("a,,\nx,,\n", [{"a": "x"}]),
        ("town;n;\nGraz;3;\nLyon;4;\n", TOWNS),
        ("Title\n\na;b\n", []),
    ],
)
def test_what_only_looks_like_a_title_or_a_delimiter(local, text, expected):
    assert rows(local, text) == expected


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.text('a1 ,;\t|"\r\n#é', max_size=5), min_size=3, max_size=3), max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_comes_back(tmp_path_factory, table, delimiter, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(["abc", *table])
    expected = [dict(zip("abc", row, strict=True)) for row in table if any(row)]
    assert rows(Local(tmp_path_factory.mktemp("csv")), text.getvalue()) == expected


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_quoted_line_end_stays_as_it_is_and_its_row_is_counted(local, ending):
    saved = f'\ufefftown,note{ending}Graz,"one\r\ntwo\n\nthree\r"{ending}Lyon,x{ending}'
    finished = run(local, saved)
    assert [row["note"] for _, row in finished.pairs] == ["one\r\ntwo\n\nthree\r", "x"]
    assert all(saved.encode().startswith(row["town"].encode(), at) for at, row in finished.pairs)
    assert finished.counters["multiline_rows"] == 1


def test_stray_quotes_show_and_can_be_turned_off(local):
    text = 'id\ttext\n1\t"Stop\n2\tshe said\n3\tnow"\n'
    [example] = run(local, text).status.examples["multiline_rows"]
    assert example.endswith("input.txt, offset 8: 3 lines")
    assert [r["text"] for r in rows(local, text, csv_quote=None)] == ['"Stop', "she said", 'now"']


@pytest.mark.parametrize("bad", ['1,"a \\"b\\" c"', '1,"never closed', "1,2,3", "1"])
@pytest.mark.parametrize("above", ["", "Title\n"])
def test_a_bad_row_is_skipped_alone(local, bad, above):
    text = f"{above}id,text\n{bad}\n2,d\n3,e\n"
    finished = run(local, text, skip_bad_records=1)
    assert [row["id"] for _, row in finished.pairs] == ["2", "3"]
    assert finished.counters["skipped_records"] == 1
    with pytest.raises(JobFailed, match=f"offset {len(above) + 8}: the row .*skip_bad_records"):
        run(local, text)


@pytest.mark.parametrize(
    "text, parts, expected",
    [
        ("a;b\n1;2\n", {"csv_delimiter": ","}, [{"a;b": "1;2"}]),
        ("sep=;\na,b;c\n1,2;3\n", {"csv_delimiter": ","}, [{"a": "1", "b;c": "2;3"}]),
        ("Title\ntown:n\nGraz:3\nLyon:4\n", {"csv_delimiter": ":"}, TOWNS),
        ("Towns\n\ntown\nGraz\n", {"csv_skip_rows": 2}, [{"town": "Graz"}]),
        ("town\n\nGraz\nLyon\n", {"csv_skip_rows": 0}, [{"town": "Graz"}, {"town": "Lyon"}]),
        ("Visits,May\n" + TABLE, {"csv_skip_rows": 1}, TOWNS),
        ("town\nA;b\nC;d\n", {"csv_skip_rows": 0}, [{"town": "A;b"}, {"town": "C;d"}]),
        ("# x,y\n1,2\n", {"csv_skip_rows": 0}, [{"# x": "1", "y": "2"}]),
        ("Graz;3\nLyon;4\n", {"csv_columns": ["town", "n"]}, TOWNS),
        (TABLE, {"csv_columns": ("x", "y"), "csv_skip_rows": 2}, [{"x": "Lyon", "y": "4"}]),
        ("1,5;2,5\n", {"csv_columns": ["a", "b"]}, [{"a": "1,5", "b": "2,5"}]),
        ("# a;b\n", {"csv_columns": ["a"]}, [{"a": "# a;b"}]),
        ("a,b\n'x,y',\"\n", {"csv_quote": "'"}, [{"a": "x,y", "b": '"'}]),
    ],
)
def test_a_setting_always_wins(local, text, parts, expected):
    assert rows(local, text, **parts) == expected


@pytest.mark.parametrize(
    "text, message",
    [
        ("a,b;c\n1,2;3\n", "',' or ';' could divide the columns.*set csv_delimiter"),
        ("# x,y\n1,2\n3,4\n", "could be the header, or a note above it; set csv_skip_rows"),
        ("a,\n1,2\n3,4\n", "could be the header, or a note above it; set csv_skip_rows"),
        ("Towns\n\ntown\nGraz\n", "could be the header, or a title above it; set csv_skip_rows"),
        ("a,a\n1,2\n", "names a column twice"),
        ("a,b\n1,2\n1,2,3\n", "offset 8: the row has 3 fields"),
        ("a,b\n1,2,3\n4,5,6\n", "the header has 2.*csv_skip_rows"),
        ("a,b,c\n1,2\n\n3,4\n5,6\n7,8\n", "the header has 3"),
        ("Left,Right,,\na,b,c,d\n1,2,3,4\n", "2 columns without a name.*csv_skip_rows"),
        ('"a"b,c\n1,2\n', "the header is not CSV.*csv_quote = None"),
    ],
)
def test_what_is_ambiguous_names_the_cause_and_the_setting(local, text, message):
    with pytest.raises(JobFailed, match=message):
        run(local, text)


@pytest.mark.parametrize(
    "parts, message",
    [
        ({"csv_delimiter": ";;"}, "must be one character"),
        ({"csv_quote": ","}, "cannot be a delimiter"),
        ({"csv_skip_rows": -1}, "cannot be negative"),
        ({"csv_columns": "ab"}, "must be a list of names"),
        ({"csv_columns": ["a", "a"]}, "a name of its own"),
        ({"csv_skip_rows": 1, "input_format": "lines"}, 'add input_format = "csv"'),
    ],
)
def test_a_setting_that_cannot_work_is_refused(local, parts, message):
    with pytest.raises(InvalidJob, match=message):
        run(local, TABLE, **parts)


def test_a_missing_column_shows_the_header(local):
    with pytest.raises(KeyError, match=r"names the columns \['Name', 'City'\]"):
        run(local, "Name,City\na,b\n", mapper=lambda self, offset, row: [(row["city"], 1)])
