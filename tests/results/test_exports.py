import csv
import io
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from results.world import made_up

import bayes_irl as birl
from bayes_irl.inference.result import restored_inference
from bayes_irl.results.exports import as_csv, as_json, reserve, rows_of, write_files
from bayes_irl.results.store import read_file


def test_csv_and_strict_json_hold_the_whole_table():
    result = made_up([0, 1 / 3], [1, np.inf])
    read = pd.read_csv(io.StringIO(as_csv(rows_of(result))), index_col="reward", na_filter=False)
    pd.testing.assert_frame_equal(read, result.table, check_dtype=False)
    rows = json.loads(as_json(rows_of(result, "east")), parse_constant=pytest.fail)
    assert list(rows[1]) == ["group", "reward", *result.table]
    assert (rows[1]["lower"], rows[1]["upper"], rows[1]["trivial"]) == (1 / 3, "Infinity", False)


@given(st.text("=+-@\t\r\n ,;\"'1a"))
def test_no_text_becomes_a_formula(name):
    text = as_csv([{"reward": name, "=by": -1.5}])
    head, (cell, number) = csv.reader(io.StringIO(text, newline=""))
    assert head == ["reward", "'=by"]
    assert cell in (name, f"'{name}")
    assert not cell.strip().startswith(tuple("=+-@"))
    assert number == "-1.5"


def test_each_group_gets_a_safe_name_of_its_own(tmp_path):
    groups = ["a/b", "a b", "A b", "../..", "", "x" * 300, "x" * 301, 1.5, (1, 5), -1, 1, "a_b_2"]
    stems = reserve(tmp_path, groups).values()
    assert len({stem.name.casefold() for stem in stems}) == len(groups)
    assert all(stem.parent == tmp_path for stem in stems)
    assert all(re.fullmatch(r"result[\w-]{0,50}", stem.name) for stem in stems)


@pytest.mark.parametrize("sample", ["screening", "inference"])
def test_out_replaces_earlier_results_and_nothing_else(tmp_path, sample):
    result = birl.load(Path(__file__).parents[1] / sample / "samples/version_1.nc")
    stem = reserve(tmp_path, [None])[None]
    write_files(result, rows_of(result, "café"), stem)
    for suffix in (".csv", ".json", ".nc", ".html"):
        assert reserve(tmp_path, [None]) == {None: stem}
        path = stem.with_suffix(suffix)
        path.write_text("episode,state,action,reward,lower\n1,0,0,1,upper\n")
        with pytest.raises(birl.InputError, match="may be a log"):
            reserve(tmp_path, [None])
        path.unlink()


def test_further_tables_and_a_sweep_reach_text_rows_report_and_file(tmp_path):
    saved = read_file(Path(__file__).parents[1] / "inference/samples/version_1.nc")
    table, half = saved.estimation.table, saved.what_ifs["half"]
    types = pd.concat({0: table, 1: table.assign(mle=7.25)}, names=["type"])
    membership = pd.DataFrame([[0.25, 0.75]], ["ann"], pd.Index([0, 1], name="type"))
    about = saved.estimation.about | {"priors": {"wear": "Normal(0, <10>)"}}
    saved.estimation = replace(
        saved.estimation, types=types, spread=table[1:], membership=membership, about=about
    )
    best = half.table.assign(before_mle=0.125, after_mle=0.875, change_mle=0.75)
    sweep = pd.concat({(1.5, 0): best, (2.5, 0): best}, names=["cost", "median"]).swaplevel(0, 2)
    saved.what_ifs = {"sweep": replace(half, table=sweep, over=120)}
    restored_inference(saved).save(tmp_path / "found.nc")
    found = birl.load(tmp_path / "found.nc")
    pd.testing.assert_frame_equal(found.membership, membership)
    pd.testing.assert_frame_equal(found.what_ifs["sweep"].table, sweep)

    sheet = pd.read_csv(io.StringIO(as_csv(rows_of(found)))).set_index("quantity")
    assert list(sheet)[:4] == ["type", "what_if", "by median", "cost"]
    assert sheet.loc["cost sd", "mle"] == pytest.approx(table.loc["cost", "mle"])
    assert sheet.query("type == 1")["mle"].tolist() == [7.25] * 2
    assert sheet.loc["new after", ["cost", "mle"]].to_numpy().tolist() == [
        [1.5, 0.875],
        [2.5, 0.875],
    ]
    assert "7.25" in str(found) and "0.875" in str(found.what_ifs["sweep"])
    page = found.report()
    assert all(x in page for x in ("7.25", "0.875", "Normal(0, &lt;10&gt;)", "over 120 decisions"))
