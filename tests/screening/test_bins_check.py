"""One decision at a uniform x. Action 1 is right from x = 0.25 on, and the expert knows it."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_irl as birl
from bayes_irl.screening import checks as check_module

RIGHT = "(2*action - 1) * where(x >= 0.25, 1, -1)"


def screen(width, rewards):
    x = np.random.default_rng(0).random(1000)
    frame = pd.DataFrame({"episode": range(len(x)), "x": x, "action": 1 * (x >= 0.25)})
    log = birl.read_log(frame, state="x", terminated=True, bins={"x": width})
    result = birl.screen(log, rewards, horizon=1, threshold=0.25, draws=200)
    checks = result.checks[result.checks["check"].str.endswith("bins")]
    return result.table, checks.set_index(["reward", "check"])


@pytest.fixture
def reruns(monkeypatch):
    names, find = [], check_module.lay_groundwork

    def counted(inputs, **options):
        names.append(inputs.problem.names.tolist())
        return find(inputs, **options)

    monkeypatch.setattr(check_module, "lay_groundwork", counted)
    return names


@pytest.mark.slow
def test_a_verdict_that_the_bins_made_is_flagged_from_both_sides(reruns):
    # In bins of 0.5, a quarter of the decisions seem to lose 2. In bins of 0.25, none do.
    rewards = {"other": "-action", "right": RIGHT}
    (wide, from_wide), (narrow, from_narrow) = screen(0.5, rewards), screen(0.25, rewards)
    assert wide["verdict"].tolist() == ["incompatible", "incompatible"]
    assert narrow["verdict"].tolist() == ["incompatible", "compatible"]
    assert from_wide.query("not passed").index.tolist() == [("right", "finer bins")]
    assert from_narrow.query("not passed").index.tolist() == [("right", "coarser bins")]
    assert "half as wide this reward is compatible" in wide["note"]["right"]
    assert "twice as wide this reward is incompatible" in narrow["note"]["right"]
    assert from_narrow["value"]["right", "coarser bins"] == pytest.approx(0.5, abs=0.06)
    assert len(from_wide) == len(from_narrow) == 4
    assert reruns == [["right"], ["right"]]


def test_what_fits_the_given_bins_alone_has_no_check_and_a_steady_verdict_no_rerun(reruns):
    family = birl.linear_rewards({"action": "action"}, {"linear": [-1]})
    array = xr.DataArray(np.tile([1, 0], (4, 1)), {"x": np.arange(4) / 4, "action": [0, 1]})
    table, checks = screen(0.25, {"array": array, **family})
    assert table["verdict"].tolist() == ["incompatible"] * 2
    assert checks["passed"].to_dict() == {
        ("linear", "finer bins"): True,
        ("linear", "coarser bins"): True,
    }
    assert reruns == []


def test_a_reward_that_is_undefined_at_other_bins_still_gets_its_verdict():
    table, checks = screen(0.25, {"pole": "-action + 0/(x - 0.125)", "plain": "-action"})
    assert table["verdict"].tolist() == ["incompatible"] * 2
    assert checks.index.unique("check").tolist() == ["coarser bins"]
