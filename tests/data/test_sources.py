"""Encodings, formats, open files and several files."""

import gzip
import io
import sys
import zipfile
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_irl as birl
from bayes_irl._util import limits
from bayes_irl.data.log import episode_clusters, place, take

HEADER = "episode,state,action\n"


def read(source, terminated=False, **options):
    return birl.read_log(source, terminated=terminated, **options)


def rows(log):
    frame = log.to_frame().astype(object)
    return frame.where(frame.notna(), None).to_numpy().tolist()


@pytest.fixture
def save(tmp_path):
    def write(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize("label", ["≥65", "≤5", "5 €", "café", "°C", "中"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_never_taken_for_windows_text(save, label, encoding):
    log = read(save(f"{HEADER}1,{label},a\n".encode(encoding)))
    assert log.states.tolist() == [label] and log.notes == ()


@pytest.mark.parametrize(("logged", "typed"), [("é", "e\u0301"), ("e\u0301", "é")])
def test_an_accent_matches_however_it_was_typed(save, logged, typed):
    frame = pd.DataFrame({"episode": 0, "state": [logged, "z"], "action": 0})
    for source in (frame, save(frame.to_csv())):
        assert read(source, where=f"state == '{typed}'").state.tolist() == [0]
        assert read(source, states=["z", typed], where=f"state >= '{typed}'").state.tolist() == [1]


def test_a_word_among_the_numbers_of_a_filter_is_named_with_its_row(save):
    with pytest.raises(birl.InputError, match="row 2: cost is 'EUR', which is not a number"):
        read(save(f"cost,{HEADER}EUR,a,b,c\n5,a,b,c\n"), where="cost < 9")


@pytest.mark.parametrize(("label", "encoding"), [("Łódź", "cp1250"), ("北京", "gbk")])
def test_another_encoding_is_right_if_given_and_otherwise_noted(save, label, encoding):
    path, garbled = save(f"{HEADER}1,{label},a\n".encode(encoding)), label.encode(encoding)
    log = read(path, encoding=encoding)
    assert log.states.tolist() == [label] and log.notes == ()
    assert f"Windows-1252, which gives {garbled.decode('cp1252')!r}" in read(path).notes[0]
    with pytest.raises(birl.InputError, match=r"no column.*Windows-1252.*encoding="):
        read(save(f"episode,{label},action\n1,0,a\n".encode(encoding)), state=label)
    path = save(f"state,{label}\n0,1\n".encode(encoding))
    assert list(birl.read_rewards(path, encoding=encoding)) == [label]
    assert "Windows-1252" in repr(birl.read_rewards(path))


@pytest.mark.parametrize(
    ("source", "encoding", "message"),
    [
        (io.BytesIO(f"{HEADER}1,šťastný,a\n".encode("cp1250")), None, "not UTF-8.*encoding="),
        (io.BytesIO(f"{HEADER}1,é,a\n".encode("cp1252")), "utf-8", "encoding='utf-8'"),
        (io.BytesIO(b"x"), "klingon", "unknown encoding"),
        (io.StringIO("x"), "gbk", "does not apply"),
        (pd.DataFrame(), "gbk", "does not apply"),
        ([([0, 1], [0])], "gbk", "does not apply"),
    ],
)
def test_an_encoding_that_cannot_be_right_is_refused(source, encoding, message):
    with pytest.raises(birl.InputError, match=message):
        read(source, encoding=encoding)


def zipped(frame, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("inner/log.csv", frame.to_csv())


WRITERS = {
    "csv": pd.DataFrame.to_csv,
    "csv.gz": pd.DataFrame.to_csv,
    "csv.bz2": pd.DataFrame.to_csv,
    "csv.xz": pd.DataFrame.to_csv,
    "zip": zipped,
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-16"),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
    "xlsx": pd.DataFrame.to_excel,
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "dta": lambda frame, path: frame.to_stata(path, version=118),
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
}
words = st.text("aB≥é中 ,;\"'7", max_size=4).map("x{}x".format)
numbers = st.integers(-(10**6), 10**6).map(lambda n: n / 4)
logs = st.sampled_from([words, numbers]).flatmap(
    lambda state: st.lists(st.tuples(st.integers(0, 2), state, words), min_size=1, max_size=7)
)


@settings(max_examples=5)
@given(logs)
def test_a_log_comes_back_from_every_source(tmp_path_factory, drawn):
    drawn, folder = sorted(drawn, key=lambda row: row[0]), tmp_path_factory.mktemp("formats")
    frame, expected = pd.DataFrame(drawn, columns=["episode", "state", "action"]), []
    for (episode, state, action), after in zip(drawn, [*drawn[1:], (None, None)], strict=True):
        stage, ends = sum(row[0] == episode for row in expected), after[0] != episode
        expected.append([episode, stage, state, action, None if ends else after[1], ends])
    polars = pl.from_pandas(frame)
    for table in (frame, pa.table(frame), polars, polars.lazy(), io.StringIO(frame.to_csv())):
        assert rows(read(table, True, decimal=".")) == expected, type(table)
    for suffix, write in WRITERS.items():
        write(frame, path := folder / f"log.{suffix}")
        with path.open("rb") as file:
            nameless = [] if suffix == "zip" else [io.BytesIO(path.read_bytes())]
            for source in (path, file, *nameless):
                assert rows(read(source, True, decimal=".")) == expected, (suffix, source)


@given(st.text() | st.text(HEADER + '";\t 01\r'), st.lists(st.text(max_size=8), max_size=2))
@settings(max_examples=60)
def test_any_text_as_a_header_is_read_or_refused(text, names):
    file = io.StringIO(f"{text}\n{','.join(['episode', 'action', *names])}\n1,2,3,4\n")
    try:
        assert len(read(file, state=names or "state")) > 0
    except birl.InputError as error:
        assert str(error)


TOKENS = "state action next_state 'a' 1 0.5 9007199254740993 ( ) [ ] , + - * / ** == < >= in and"
TOKENS += " not if else where min log ` ' . ~ & 1e999 True"


@given(st.text() | st.lists(st.sampled_from(TOKENS.split()), max_size=7).map(" ".join))
@settings(max_examples=150)
def test_any_text_as_a_formula_is_evaluated_or_refused(text):
    frame = pd.DataFrame({"episode": 0, "state": [1, None, 2], "action": ["a", "b", None]})
    try:
        assert len(read(frame, where=text)) == 1
    except birl.InputError as error:
        assert str(error)


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_value_labels_stand_for_their_codes_in_the_codes_order(tmp_path, write):
    path = tmp_path / f"log.{write.__name__[-3:]}"
    columns = {"episode": [1, 1, 1, 2], "wave": [1, 2, 4, 1], "state": [1, 2, 3, 9]}
    labels = {
        "episode": {1: "Smith", 2: "Smith"},
        "wave": {1: "start", 2: "middle", 4: "end"},
        "state": {1: "low", 2: "medium", 3: "high", 8: "not asked", 9: "refused"},
        "action": {0: "none"},
    }
    write(pd.DataFrame(columns).assign(action=[0, 5, 0, 5]), path, variable_value_labels=labels)
    log = read(path, step="wave", missing=9)
    assert log.states.tolist() == ["low", "medium", "high"] and log.actions.tolist() == [0, 5]
    assert log.stage.tolist() == [0, 1, 3]
    assert len(read(path, where="state >= 'medium'", missing="refused")) == 2
    assert len(read(path).episodes) == 2


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_numbers_of_which_one_has_a_label_stay_numbers(tmp_path, write):
    path = tmp_path / f"log.{write.__name__[-3:]}"
    frame = pd.DataFrame({"episode": 1, "state": [0, 3, 99], "action": 0, "pay": [2.5, 99, 0]})
    labels = {name: {0: "none", 99: "refused"} for name in ("state", "pay")}
    write(frame, path, variable_value_labels=labels)
    log = read(path, where="state < 50")
    assert log.states.tolist() == [0, 3] and "99 ('refused')" in log.notes[0]
    log = read(path, missing="refused", covariates="pay")
    assert log.states.tolist() == [0, 3]
    np.testing.assert_array_equal(log.covariates["pay"][:, 0], [2.5, np.nan])


@pytest.mark.parametrize("labelled", ["state", "after"])
@pytest.mark.parametrize(("last", "states"), [(1, ["well", "ill"]), (3, [1, 2, 3])])
def test_a_state_and_its_next_state_share_their_value_labels(tmp_path, labelled, last, states):
    frame = pd.DataFrame({"episode": 1, "state": [1, 2], "action": 0, "after": [2, last]})
    labels = {labelled: {1: "well", 2: "ill"}}
    pyreadstat.write_dta(frame, tmp_path / "log.dta", variable_value_labels=labels)
    log = read(tmp_path / "log.dta", next_state="after")
    assert log.states.tolist() == states and log.next_state.tolist() == [1, last - 1]


@pytest.mark.parametrize(
    ("write", "shown", "day", "first"),
    [
        (partial(pyreadstat.write_dta, version=12), "%tdDD/NN/CCYY", 1, 23376),
        (partial(pyreadstat.write_dta, version=12), "%tcDDmonCCYY_HH:MM", 86_400_000, 23376),
        (partial(pyreadstat.write_sav), "SDATE10", 86_400, 161_151),
    ],
)
def test_dates_are_dates_in_any_display_format(tmp_path, write, shown, day, first):
    """`first` is 1 January 2024. No real date is as late as those in the column `date`."""
    frame = pd.DataFrame({"episode": 1, "state": [0, 1, 2], "action": 0, "date": 1e15})
    frame["seen"] = (first + np.arange(3.0)) * day
    path = tmp_path / f"log.{write.func.__name__[-3:]}"
    write(frame, path, variable_format={"seen": shown, "date": shown})
    assert read(path, where="seen >= '2024-01-02'").states.tolist() == [1, 2]
    with pytest.raises(birl.InputError, match="date holds a date outside"):
        read(path, step="date")


def test_an_old_stata_file_names_no_encoding(tmp_path):
    frame, path = pd.DataFrame({"episode": [1], "state": "café", "action": 0}), tmp_path / "a.dta"
    pyreadstat.write_dta(frame, path, version=12)
    assert read(path).states[0] == "café" and "as UTF-8, which gives 'café'" in read(path).notes[0]
    frame.to_stata(path, version=114)
    assert read(path).states[0] == "café" and "as Windows-1252" in read(path).notes[0]
    log = read(path, encoding="latin-1")
    assert log.states[0] == "café" and log.notes == ()
    with pytest.raises(birl.InputError, match="encoding="):
        read(path, encoding="latin-99")


@pytest.mark.parametrize("suffix", ["", ".parquet"])
def test_a_parquet_folder_is_its_files(tmp_path, suffix):
    (folder := tmp_path / "log.parquet").mkdir()
    (folder / "_SUCCESS").touch()
    for part in (10, 2, 1):
        frame = pd.DataFrame({"episode": [1], "t": part, "state": part, "action": 0, "done": 0})
        frame.iloc[:, : 4 if part == 1 else 5].to_parquet(folder / f"part.{part}{suffix}")
    for source in (folder, folder / "part*"):
        assert read(source, step="t").states.tolist() == [1, 2, 10]
        with pytest.raises(birl.InputError, match=r"of part\.1.* goes on in row 0 of part\.2"):
            read(source)
        with pytest.raises(birl.InputError, match=r"part\.1\S* has no column 'done'"):
            read(source, step="t", terminated="done")


def test_a_workbook_that_openpyxl_trips_on_is_read_or_refused(tmp_path):
    pd.DataFrame({"episode": [1], "state": 0, "action": 0}).to_excel(tmp_path / "a.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx") as old,
        zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</fills>", b"<fill/></fills>"))
    try:
        assert len(read(tmp_path / "b.xlsx")) == 1
    except birl.InputError as error:
        assert "Save it again" in str(error)


def test_sas_finds_its_value_labels_in_the_catalogue_beside_the_file(save, monkeypatch):
    """Nothing free writes these two formats, so pyreadstat's answers are given here."""
    frame = pd.DataFrame({"episode": 1.0, "state": [1.0, 2.0], "action": 0.0})
    kinds = dict.fromkeys(frame, "double")
    meta = SimpleNamespace(
        value_labels={}, variable_to_label={"state": "S"}, readstat_variable_types=kinds,
        column_names=list(frame), original_variable_types={},
    )  # fmt: skip
    catalogue = SimpleNamespace(value_labels={"S": {1.0: "well", 2.0: "ill"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bdat", lambda file, **_: (frame, meta))
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda path: (None, catalogue))
    assert read(save("", "log.sas7bdat")).states.tolist() == [1, 2]
    assert read(save("", "formats.sas7bcat").with_name("log.sas7bdat")).states[1] == "ill"


def test_arrow_keeps_large_integers_and_orders_and_drops_nan(tmp_path):
    table = pl.DataFrame({
        "episode": [2**53, 2**53 + 1, 2**53 + 1, None],
        "state": pl.Series([0.1, 0.2, np.nan, 0.1], dtype=pl.Float32),
        "action": pl.Series(["high", "low", "low", "low"], dtype=pl.Enum(["low", "mid", "high"])),
        "kind": pl.Series(["z", "a", "a", "a"], dtype=pl.Categorical),
    })  # fmt: skip
    table.write_parquet(tmp_path / "log.parquet")
    table.write_ipc(tmp_path / "log.arrow")
    for source in (table, table.to_arrow(), tmp_path / "log.parquet", tmp_path / "log.arrow"):
        log = read(source, where="episode > 0")
        assert log.episodes.tolist() == [2**53, 2**53 + 1] and log.states.tolist() == [0.1, 0.2]
        assert len(read(source, where="episode > 0 and action > 'low'")) == 1
        assert read(source, where="episode > 0", action="kind").actions.tolist() == ["a", "z"]
    assert read(table.drop_nulls()).actions.tolist() == ["low", "mid", "high"]


def test_parquet_knows_the_columns_that_it_does_not_read(tmp_path):
    frame = pd.DataFrame({"state": [0, 1], "action": 0, "group": 1}).rename_axis("episode")
    frame.to_parquet(tmp_path / "log.parquet")
    frame.reset_index().to_parquet(tmp_path / "parts.parquet", partition_cols="action")
    for path in (tmp_path / "log.parquet", tmp_path / "parts.parquet"):
        assert len(read(path, where="group == 1").episodes) == 2
        for slip in ({"where": "grup == 1"}, {"state": "grup"}):
            with pytest.raises(birl.InputError, match="Did you mean 'group'"):
                read(path, **slip)


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("a.dta", "pyreadstat", "stats"), ("a.arrow", "pyarrow", "parq")]
)
def test_a_missing_extra_is_named(save, monkeypatch, name, module, extra):
    path = save(HEADER, name)
    with pytest.raises(birl.InputError, match=name):
        read(path)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(birl.InputError, match=f"{module}.*{extra}"):
        read(path)


def test_open_files(save):
    path = save(gzip.compress(f"{HEADER}1,0,a\n".encode()), "log.csv.gz")
    for mode in ("rb", "rt"):
        with gzip.open(path, mode) as file:
            assert rows(read(file)) == [[1, 0, 0, "a", None, False]]
    with pytest.raises(birl.InputError, match="closed file"):
        read(file)
    assert list(birl.read_rewards(io.StringIO("state,a,b\n0,1,2\n"))) == ["a", "b"]


def test_one_file_for_each_participant(save):
    paths = [
        save(f"{HEADER}1,0,a\n1,1,b\n2,1,a\n", "p2.csv"),
        save("Action;State;Episode\nb;2;1\nb;;1\n", "p10.csv"),
    ]
    folder = paths[0].parent
    for source in (paths, str(folder / "p*.csv"), folder / "*.csv", iter(paths)):
        log = read(source, cluster="file")
        assert log.episodes.tolist() == [("p10.csv", 1), ("p2.csv", 1), ("p2.csv", 2)]
        assert episode_clusters(log).tolist() == [0, 1, 1] and log.state.tolist() == [2, 0, 1, 1]
    assert place(take(log, log.state == 1), 1) == "p2.csv and 1 more file, row 4 of p2.csv"
    assert "(row 3 of p10.csv)" in log.notes[0]
    logs = birl.read_logs(paths, by="file", terminated=True)
    assert logs["p2.csv"].terminated.tolist() == [False, True, True]
    assert len(read(paths, where="file == 'p10.csv'")) == 1
    assert read(paths[0], episode="file").episodes.tolist() == ["p2.csv"]
    with pytest.raises(birl.InputError, match=r'row 3 of p2.csv goes on in row 2 of p10.*"file"'):
        read(paths)


def test_an_episode_may_go_on_in_another_file_if_its_steps_say_so(save):
    paths = [save(f"t,{HEADER}{t},1,{t},a\n", f"{t}/log.csv") for t in (1, 0)]
    log = read(paths, step="t")
    assert log.next_state.tolist() == [1, -1] and "goes on in row 2 of 1/log.csv" in log.notes[0]
    with pytest.raises(birl.InputError, match=r"twice.*\"file\""):
        read(paths, step="episode")


def test_faulty_lists_and_patterns_are_refused(save):
    first, frame = save(f"done,{HEADER}1,1,0,a\n", "g1.csv"), pd.read_csv(io.StringIO(HEADER))
    faults = {
        "No file matches": first.with_name("*.tsv"),
        "No such file": first.with_name("g[1].csv"),
        "given twice": [first, first],
        "g2.csv has no column 'done'": [first, save(f"{HEADER}2,0,a\n", "g2.csv")],
        "one format": [first, frame.reindex([0])],
        "not int": [first, 3],
    }
    for message, source in faults.items():
        with pytest.raises(birl.InputError, match=message):
            read(source, terminated="done")


@pytest.mark.parametrize("name", ["log.csv.gz", "log.zip"])
def test_a_file_that_unpacks_beyond_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setitem(limits.LIMITS, "unpacked bytes", 1000)
    WRITERS[name[4:]](pd.DataFrame({"state": [0] * 1000}), tmp_path / name)
    with pytest.raises(birl.InputError, match="unpacks to more than the limit"):
        read(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        "episode,state,action\n1,0,5,9\n2,1,6,9\n",
        "episode\tstate\taction\n101\t0\t5\t9\n102\t1\t6\t9\n",
        "episode;state;action\n0;0;5;9\n1;1;6;9\n",
        '"episode","state","action"\n7,0,5,9\n3,1,6,9\n',
    ],
)
def test_a_short_header_does_not_shift_the_columns(save, text):
    with pytest.raises(birl.InputError, match="row 2: there are more cells"):
        read(save(text))


@pytest.mark.parametrize(
    "text",
    [
        '"episode" "state" "action"\n"7" 0 5 9\n"3" 1 6 9\n',
        "episode state action\n1 0 5 9\n2 1 6 9",
    ],
)
def test_the_row_names_of_r_are_skipped_with_a_note(save, text):
    log = read(save(text))
    assert log.states.tolist() == [5, 6] and "R's row name" in log.notes[0]
