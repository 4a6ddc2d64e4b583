import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dim_zoo.data import cells
from dim_zoo.data.series import read_series
from dim_zoo.data.tables import read_table

CLEAN = "time,prey,predator\n0,1030.5,4\n0.5,47,\n1,70,9.25\n"
EXPECTED = [[[1030.5, 4], [47, np.nan], [70, 9.25]]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("series") / "data.csv"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_series(path, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("predator\n", "predator\nyears,(1000s),(1000s)\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1030", "1.030"),
        "Counts of prey and predator over time\n\n" + CLEAN + ",,\n\n",
        CLEAN.replace("1030.5", '"1,030.5"').replace("47,", "47,NA"),
        CLEAN.replace("1030", "1\u202f030").replace("70", "7.0E+01"),
        "# pelts\nYear, Lynx (1000s), Hare, note\n1, 9.25, 70, late\n0, 4, 1030.5,\n.5, -, 47,\n",
        "time  prey    predator\n0     1030.5  4\n0.5   47      NaN\n1     70      9.25\n",
        "# time prey predator\n0 1030.5 4\n0.5 47 nan\n1 70 9.25\n",
        ",time,prey,predator\n0,0,1030.5,4\n1,0.5,47,\n,time,prey,predator\n2,1,70,9.25",
    ],
)
def test_files_as_people_save_them_give_the_same_series(read, content):
    table = read(content)
    np.testing.assert_array_equal(table.times, [0, 0.5, 1])
    np.testing.assert_array_equal(table.x, EXPECTED)
    np.testing.assert_array_equal(table.mask, np.isfinite(EXPECTED))


@given(
    values=st.lists(st.floats(1e-9, 1e9), min_size=12, max_size=12),
    order=st.permutations(range(6)),
    marks=st.sampled_from([",.", "\t.", "|."]),
)
def test_any_numbers_in_any_row_order_come_back_exactly(read, values, order, marks):
    x = np.reshape(values, (2, 3, 2))
    rows = [["ab"[i // 3], i % 3, *x[i // 3, i % 3].tolist()] for i in order]
    lines = [
        marks[0].join(map(str, row)) for row in [["series", "time", "prey", "predator"], *rows]
    ]
    table = read("\n".join(lines))
    np.testing.assert_array_equal(table.x[np.argsort(table.labels)], x)


def test_series_share_a_grid(read):
    header = "series,time,prey,predator\n"
    ragged = read(header + "a,0,1,1\na,1,2,2\nA,2,3,3\nb,1,4,4\nb,2,5,5\n")
    np.testing.assert_array_equal(ragged.x[..., 0], [[1, 2, 3], [np.nan, 4, 5]])
    staggered = read(header + "a,1900.1,1,1\na,1900.2,2,2\nb,1950.3,3,3\nb,1950.4,4,4\n")
    np.testing.assert_array_equal(staggered.x[..., 0], [[1, 2], [3, 4]])
    assert staggered.realigned and not ragged.realigned


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y%m%d", "%d-%b-%Y", "%B %d, %Y"]
    + ["%Y-%m-%dT12:00Z", "%Y-%m", "%b %Y"],
)
def test_dates_become_days(read, form):
    dates = [datetime.date(2019, 12, 15), datetime.date(2020, 1, 15), datetime.date(2020, 3, 15)]
    rows = "".join(f"{date:{form}};1;2\n" for date in dates)
    np.testing.assert_array_equal(read("date;prey;predator\n" + rows).times, [0, 31, 91])


def test_dates_own_headings_marks_and_encodings(read):
    content = "date;Mäuse;Eulen\n2020-02-01;1.234;2\n2020-03-01;3;4\n".encode("cp1252")
    columns = {"prey": "mäuse", "predator": "Eulen"}
    table = read(content, columns=columns, decimal=",", encoding="cp1252")
    np.testing.assert_array_equal(table.times, [0, 29])
    assert table.x[0, 0, 0] == 1234


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("time,prey,predator\n", "no rows"),
        ("0,1,2\n1,2,3\n", "header must name"),
        ("time,prey,wolves\n0,1,2\n", "--column predator=HEADING"),
        ("time,prey,prey,predator\n0,1,2,3\n", "several columns for prey"),
        ("time;prey;predator\n0;1,234;2\n1;3;4\n", "line 2 has '1,234'.*--decimal"),
        ("date,prey,predator\n01/01/2020,1,2\n01/02/2020,1,2\n", "line 3.*day or the month"),
        ("date,prey,predator\n2020-01-01,1,2\nTotal,1,2\n", "line 3.*not a date"),
        ("time,prey,predator\n0,1,\n1,2,\n", "every value of predator"),
        (CLEAN + "Total,1147.5,13.25\n", "line 5 has 'Total' for time"),
        (CLEAN + "2,inf,1\n", "line 5 has 'inf' for prey"),
        (CLEAN + "2,1,5,3\n", "line 5 has 4 cells"),
        (CLEAN + "2,1", "line 5 has 2 cells"),
        (CLEAN + ",1,1\n", "line 5 has no time"),
        (CLEAN + "0.5,1,1\n", "lines 3 and 5"),
        ("series,time,prey,predator\na,0,1,1\na,1,1,1\nTotal,1,2,2\n", "only row of.*'Total'"),
        (CLEAN.encode("utf-16"), "--encoding"),
        ("time,prey,predator\n" + "".join(f"{t},1,1\n" for t in range(2001)), "limit is 2,000"),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_a_file_that_cannot_be_read_safely_is_refused_with_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_huge_file_is_refused_unread(read, monkeypatch):
    monkeypatch.setattr(cells, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="10 bytes at most"):
        read(CLEAN)


TABLE = "width,height,Kind\n1.5,2,none\n3,4.25,b\n5,6,b\n"


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "Sizes, by kind\n\n" + TABLE,
        "Sizes;;\n" + TABLE.replace(",", ";").replace(".", ","),
        ",width,height,Kind\n0,1.5,2,none\n1,3,4.25,b\n2,5,6,b",
    ],
)
def test_a_table_gives_its_numbers_and_labels(tmp_path, content):
    (tmp_path / "t.csv").write_text(content)
    x, labels = read_table(tmp_path / "t.csv", "kind")
    assert x.to_dict("list") == {"width": [1.5, 3, 5], "height": [2, 4.25, 6]}
    assert labels.tolist() == ["none", "b", "b"]


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        (TABLE, None, "line 3 has 'b' for Kind"),
        (TABLE, "label", "--column label=HEADING"),
        (TABLE + "7,8,\n", "kind", "line 5 has no Kind"),
        ("1,2\n3,4\n", None, "row of names"),
        ("size\n1,5\n2,5\n", None, "row of names"),
        ("a,a\n1,2\n", None, "twice"),
    ],
)
def test_a_table_that_cannot_be_read_safely_is_refused(tmp_path, content, label, message):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / "t.csv", label)
