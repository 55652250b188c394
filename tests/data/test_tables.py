import gzip
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayes_irl as birl
from bayes_irl.data.read.columns import label_column, number_column
from bayes_irl.data.read.tables import read_table

CLEAN = "episode,state,action\n1,0.5,café\n1,2,b\n1,1500,\n2,2,b\n"
FRAME = pd.DataFrame(
    {"episode": [1, 1, 1, 2], "state": [0.5, 2, 1500, 2], "action": ["café", "b", None, "b"]}
)
FORMS = {
    "clean": CLEAN.encode(),
    "excel utf-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "excel in europe": CLEAN.replace(",", ";").replace(".", ",").encode("cp1252"),
    "excel unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "title": ("Log by state, 2024,\n,,\n" + CLEAN + ",,\n\n").encode(),
    "sep line": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "padded": CLEAN.replace(",", " , ").encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("action,", "action").encode(),
    "capitals": CLEAN.replace("state", "State").encode(),
    "thousands": CLEAN.replace("1500", '"1,500"').encode(),
    "joined": CLEAN.replace("\n2,", "\nepisode,state,action\n2,").encode(),
    "pandas": FRAME.to_csv().encode(),
    "write.table": '"episode" "state" "action"\n"1" 1 0.5 "café"\n"2" 1 2 "b"\n"3" 1 1500 ""\n'
    '"4" 2 2 "b"\n'.encode(),
}


@pytest.fixture
def save(tmp_path):
    def write(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def assert_is_the_clean_log(path):
    log = birl.read_log(path, terminated=True)
    assert log.states.tolist() == [0.5, 2, 1500] and log.actions.tolist() == ["b", "café"]
    assert log.episodes.tolist() == [1, 2]
    assert (log.state.tolist(), log.next_state.tolist()) == ([0, 1, 1], [1, 2, -1])
    assert (log.action.tolist(), log.terminated.tolist()) == ([1, 0, 0], [False, True, True])
    return log


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(save, form):
    assert_is_the_clean_log(save(FORMS[form]))


@pytest.mark.parametrize("form", FORMS)
def test_the_header_is_found_with_no_names_to_go_by(save, form):
    table = read_table(save(FORMS[form]))
    assert [name.lower() for name in table.frame] == ["episode", "state", "action"]
    assert len(table) == 4


def test_other_formats(tmp_path, save):
    FRAME.to_excel(tmp_path / "log.xlsx", startrow=2, startcol=1)
    FRAME.set_index("episode").to_parquet(tmp_path / "log.parquet")
    FRAME.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    assert assert_is_the_clean_log(tmp_path / "log.xlsx").row.tolist() == [4, 5, 7]
    assert assert_is_the_clean_log(tmp_path / "log.jsonl").row.tolist() == [1, 2, 4]
    assert_is_the_clean_log(tmp_path / "log.parquet")
    assert_is_the_clean_log(save(gzip.compress(CLEAN.encode()), "log.csv.gz"))


def test_two_sheets_with_the_columns_are_ambiguous(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        FRAME.to_excel(book, sheet_name="May")
        FRAME.to_excel(book, sheet_name="June")
    with pytest.raises(birl.InputError, match="'May' and 'June'"):
        read_table(tmp_path / "log.xlsx", ["state"])


def test_an_absent_extra_gives_the_install_command(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(birl.InputError, match=r"pip install.*excel"):
        read_table(save("", "log.xlsx"))


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["007", "7", "NA"], ["007", "7", "NA"]),
        (["1", "1.0", "10", "2"], [1, 2, 10]),
        (["1", "NA", "2"], [1, 2]),
        (["0,5", "0,25", "1"], [0.25, 0.5, 1]),
        (["1,1", "1,10"], ["1,1", "1,10"]),
        (["9007199254740993", "9007199254740992"], [2**53, 2**53 + 1]),
        (["０．５", "#DIV/0!", "−1"], [-1.0, 0.5]),
        (["TRUE", "False"], [False, True]),
        (["1_0", "inf", "1"], ["1", "1_0", "inf"]),
        (["<script>", "=1+1", "#3"], ["#3", "<script>", "=1+1"]),
    ],
)
def test_labels(save, cells, labels):
    table = read_table(save("n;x\n" + "".join(f"0;{cell}\n" for cell in cells)), ["x"])
    found = label_column(table, "x").labels.tolist()
    assert found == labels and type(found[0]) is type(labels[0])


def test_a_state_and_its_next_state_share_one_spelling(save):
    path = save("episode,state,action,to\n0,1,a,2.0\n0,2,a,\n")
    log = birl.read_log(path, next_state="to", terminated=False)
    assert log.states.tolist() == [1, 2] and log.next_state.tolist() == [1, -1]


def test_declared_text_labels_match_a_column_that_looks_numeric(save):
    path = save("episode,state,action\n0,7,a\n0,NA,a\n")
    assert birl.read_log(path, states=["007", "NA", "7"], terminated=False).state.tolist() == [2, 1]


def test_episodes_numbered_like_sections_stay_apart(save):
    path = save("episode,state,action\n1.1,0,a\n1.10,1,a\n")
    assert birl.read_log(path, terminated=False).episodes.tolist() == ["1.1", "1.10"]


def test_an_ambiguous_number_needs_decimal(save):
    path = save("x;y\n1,234;0\n5;0\n")
    with pytest.raises(birl.InputError, match=r"row 2: x is '1,234'.*1234 or 1.234.*decimal="):
        number_column(read_table(path), "x")
    assert number_column(read_table(path, decimal=","), "x").tolist() == [1.234, 5]
    assert number_column(read_table(path, decimal="."), "x").tolist() == [1234, 5]


@pytest.mark.parametrize("cell", ["1_000", "inf", "1e999", "0x10", "5 km", "1.2.3"])
def test_numbers_are_strict(save, cell):
    with pytest.raises(birl.InputError, match="row 3"):
        number_column(read_table(save(f"x,y\n1,0\n{cell},0\n")), "x")


def test_rows_are_the_lines_that_an_editor_shows(save):
    path = save('Title\n\nx,remark\n1,"two\nlines"\n\n2,\n')
    assert read_table(path, ["x"], optional=[]).rows.tolist() == [4, 7]


def test_chunks_join_up_and_each_is_checked(save):
    text = "x,y\n" + "0,0\n1,0\n2,0\n" * 45_000  # more rows than pandas parses at a time
    assert number_column(read_table(save(text + "\n\n\n")), "x").tolist() == [0, 1, 2] * 45_000
    for more in ("0", ",a", "nan"):
        with pytest.raises(birl.InputError, match="row 135002: there are more cells"):
            read_table(save(f"{text}1,5,{more}\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("action\n", "action\nid,km,code\n"), "row 2: .*units"),
        (CLEAN + "Total,1504.5,4\n", "row 6: .*total"),
        (CLEAN + "Exported on Monday\n", "row 6: .*remark"),
        (CLEAN.replace("0.5", "0,5"), "row 2: there are more cells"),
        (CLEAN.replace("1,2,b", '1,2,"b'), "row 3: a quote opens"),
        (CLEAN.replace("1500,", "1500,NA"), 'row 4: .*missing="NA"'),
        (CLEAN.replace("action", "action,state"), "2 columns named 'state'"),
        (CLEAN.replace("action", "acton"), "Did you mean 'acton'"),
        ("episode,state,action", "no rows"),
        ("episode state action\n1  b\n", "row 2: there are 2 cells"),
        ("", "empty"),
        (b"\x00\x81\x8d\xff" * 9, "Save it as CSV"),
    ],
)
def test_faulty_files_are_refused(save, content, message):
    with pytest.raises(birl.InputError, match=message):
        birl.read_log(save(content), terminated=False)


@pytest.mark.parametrize("name", ["log.xlsx", "log.parquet", "log.jsonl", "log.csv.gz", "log.xls"])
def test_a_file_that_is_not_what_its_name_says_is_refused(save, name):
    with pytest.raises(birl.InputError, match=name):
        read_table(save(CLEAN, name))


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(birl.InputError, match="No such file"):
        read_table(tmp_path / "log.csv")


@given(st.lists(st.tuples(st.integers(0, len(CLEAN)), st.sampled_from(',;"\n -.0é')), max_size=5))
def test_a_mistyped_file_is_read_or_refused_but_never_crashes(tmp_path_factory, slips):
    path, text = tmp_path_factory.mktemp("log") / "log.csv", CLEAN
    for place, character in slips:
        text = text[:place] + character + text[place:]
    path.write_text(text, encoding="utf-8")
    try:
        log = birl.read_log(path, terminated=True)
    except birl.InputError as error:
        assert "log.csv" in str(error)
    else:
        assert all(text.split("\n")[row - 1].strip(" ,") for row in log.row)


@given(
    st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=8),
    st.text('ab,;"\n é#', max_size=6).map("x{}x".format),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ",")]),
)
def test_what_pandas_writes_comes_back_exactly(tmp_path_factory, numbers, word, marks):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    pd.DataFrame({"n": numbers, "word": word}).to_csv(path, sep=marks[0], decimal=marks[1])
    table = read_table(path, ["n", "word"], decimal=marks[1])
    np.testing.assert_array_equal(number_column(table, "n"), numbers)
    assert label_column(table, "word").labels.tolist() == [word]
