"""A log comes back whole from its storable form, through JSON and netCDF."""

import datetime
import json
from dataclasses import fields
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_irl as birl
from bayes_irl.data.stored import plain_index, read_index, restored_log, stored_log

ROME = pd.to_datetime(["2024-01-05 09:00", "2024-07-05 09:00"]).tz_localize("Europe/Rome")


@pytest.mark.parametrize(
    "labels",
    [
        ROME,
        pd.MultiIndex.from_arrays([ROME, ["a", "b"]], names=["when", "who"]),
        pd.to_timedelta([1, 90], "min"),
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.interval_range(0, 2),
        pd.Index([datetime.date(2024, 1, 5), datetime.time(9), Decimal("1.10"), b"a", 2**70, "x"]),
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_labels_keep_their_type(labels):
    back = read_index(json.loads(json.dumps(plain_index(labels))))
    assert (back.names, repr(back.tolist())) == (labels.names, repr(labels.tolist()))


def test_every_field_comes_back(tmp_path):
    rows = pd.DataFrame({
        "episode": ROME.repeat([4, 2]), "step": [1, 1, 2, 2, 5, 5], "alt": list("ababab"),
        "took": [1, 0, 0, 1, 1, 0], "state": [0.5, 0.5, 3.2, 3.2, 1, 1], "who": 7, "w": 1.5,
        "a/b": [1, 2, 3, np.nan, 5, 6], "town": ["x", "x", None, None, "NA", "NA"],
    })  # fmt: skip
    log = birl.read_log(
        [rows[:4], rows[4:]], step="step", alternative="alt", action="took", bins={"state": 2},
        cluster="who", weight="w", covariates=["a/b", "town"], terminated=False, endings=[8],
        actions=["b", "a"],
    )  # fmt: skip
    plain, arrays = stored_log(log)
    arrays.to_netcdf(tmp_path / "log.nc", engine="h5netcdf")
    back = restored_log(json.loads(json.dumps(plain)), xr.load_dataset(tmp_path / "log.nc"))
    assert log.notes and log.first_steps and log.file is not None
    for field in fields(log):
        before, after = getattr(log, field.name), getattr(back, field.name)
        if isinstance(before, pd.Index | pd.Categorical):
            before, after = repr(before.tolist()), repr(after.tolist())
        assert type(before) is type(after)
        if field.name == "covariates":
            before, after = repr(before), repr(after)
        np.testing.assert_equal(after, before, field.name)


def test_a_log_of_format_1_opens():
    labels = {name: {"columns": [name[:-1]], "labels": [3]} for name in ("states", "actions")}
    plain = labels | {
        "episodes": {"columns": ["day"], "labels": [{"time": "2024-01-05T09:00:00+01:00"}]},
        "clusters": None, "source": "a.csv", "declared_states": False, "declared_actions": True,
        "endings_show_later": False, "endings": [], "orders": {},
    }  # fmt: skip
    codes = ("episode", "stage", "state", "action", "next_state", "row")
    arrays = dict.fromkeys(codes, ("decision", [0])) | {"terminated": ("decision", [True])}
    log = restored_log(plain, xr.Dataset(arrays))
    assert log.to_frame().iloc[0].tolist() == [ROME[0], 0, 3, 3, 3, True]
