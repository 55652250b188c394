import csv
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayes_irl as birl
from bayes_irl.results.exports import as_csv, as_json, reserve, rows_of


def test_csv_and_strict_json_hold_the_whole_table(made_up):
    result = made_up([0, 1 / 3], [1, np.inf])
    read = pd.read_csv(io.StringIO(as_csv(rows_of(result))), index_col="reward", na_filter=False)
    pd.testing.assert_frame_equal(read, result.table, check_dtype=False)
    rows = json.loads(as_json(rows_of(result, "east")), parse_constant=pytest.fail)
    assert list(rows[1]) == ["group", "reward", *result.table]
    assert (rows[1]["lower"], rows[1]["upper"], rows[1]["trivial"]) == (1 / 3, "Infinity", False)


@given(st.text("=+-@\t\r\n ,;\"'1a"))
def test_no_text_becomes_a_formula(name):
    text = as_csv([{"reward": name, "unit": -1.5}])
    _, (cell, number) = csv.reader(io.StringIO(text, newline=""))
    assert cell in (name, f"'{name}")
    assert not cell.strip().startswith(tuple("=+-@"))
    assert number == "-1.5"


def test_each_group_gets_a_safe_name_of_its_own(tmp_path):
    groups = ["a/b", "a b", "A b", "../..", "", "x" * 300, "x" * 301, 1.5, (1, 5), -1, 1, "a_b_2"]
    stems = reserve(tmp_path, groups, keep=[]).values()
    assert len({stem.name.casefold() for stem in stems}) == len(groups)
    assert all(stem.parent == tmp_path for stem in stems)
    assert all(re.fullmatch(r"result[\w-]{0,50}", stem.name) for stem in stems)


def test_an_input_is_never_replaced(tmp_path):
    with pytest.raises(birl.InputError, match="which is an input"):
        reserve(tmp_path, [None], keep=[tmp_path / "result.csv"])
