"""An inference in ArviZ, in a file and on a page."""

import json
from pathlib import Path

import jax.numpy as jnp
import machine
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from machine import inferred

import bayes_irl as birl

HALF = {"parameters": {"cost": "cost/2"}, "over": "long-run", "assume": "model"}
NEW = {"new": "action == 1"}
SAMPLES = Path(__file__).parent / "samples"
RULES = birl.Dynamics(
    {"state": "min(where(action == 1, 0, state) + step, 5)"}, shocks={"step": [0, 1, 2]}
)
LEGAL = np.arange(12).reshape(6, 2) != 10  # a worn-out machine must be replaced


@pytest.fixture(scope="module")
def found():
    return inferred(draws=400)


def test_a_saved_inference_comes_back_whole(found, tmp_path):
    answer = found.what_if(NEW, **HALF)
    found.save(tmp_path / "found.nc", what_if={"half": answer})
    loaded = birl.load(tmp_path / "found.nc")
    assert str(loaded) == str(found)
    assert loaded.rewards() == found.rewards()
    for name in ("table", "checks", "policy"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(found, name))
    for group in ("posterior", "prior", "log_prior", "log_likelihood", "posterior_predictive"):
        xr.testing.assert_equal(loaded.idata[group], found.idata[group])
    pd.testing.assert_frame_equal(loaded.what_ifs["half"].table, answer.table)
    pd.testing.assert_frame_equal(loaded.what_if(NEW, **HALF).table, answer.table)


@pytest.mark.parametrize("people", [{"types": 2}, {}], ids=["types", "normal"])
def test_people_who_differ_come_back_and_answer_as_before(tmp_path, people):
    found, other = inferred(vary=["cost"], **people), machine.simulated(seed=1)
    found.derived = found.derive({"ratio": "cost/wear"})
    found.save(tmp_path / "found.nc")
    loaded = birl.load(tmp_path / "found.nc")
    assert str(loaded) == str(found)
    tables = ("types", "membership") if people else ("spread", "groups")
    for name in (*tables, "derived", "policy"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(found, name))
    for ask in (
        lambda fit: fit.what_if(NEW, **HALF).table,
        lambda fit: fit.predict(other),
        lambda fit: fit.score(other).to_frame(),
        lambda fit: fit.derive({"ratio": "cost/wear"}),
    ):
        pd.testing.assert_frame_equal(ask(loaded), ask(found))
    page = loaded.report()
    assert ("one of 2 types" if people else "keeps its own cost") in page
    assert "One set of parameters" not in page and "Derived quantities" in page


def test_a_saved_function_is_not_run(tmp_path):
    def reward(wear, cost, state, action):
        return -wear * state * (action == 0) - cost * (action == 1)

    inferred(reward=reward).save(tmp_path / "found.nc")
    with pytest.raises(birl.InputError, match="Python function, which a file cannot hold"):
        birl.load(tmp_path / "found.nc").what_if(NEW, **HALF)


def test_a_version_1_file_opens_and_answers_a_what_if():
    """It holds `machine.simulated(20)`, fitted with the true dynamics and 40 draws."""
    loaded = birl.load(SAMPLES / "version_1.nc")
    log = machine.simulated(20)
    assert loaded.log_likelihood == pytest.approx(machine.log_likelihood(log, *loaded.table["mle"]))
    assert loaded.idata.posterior["cost"].shape == (4, 10)
    again, stored = loaded.what_if(NEW, **HALF), loaded.what_ifs["half"]
    assert again.table["after"].tolist() == pytest.approx(stored.table["after"].tolist())
    assert "cost = cost/2" in loaded.report()
    assert loaded.score(log).sum() == pytest.approx(loaded.log_likelihood)
    twice = loaded.derive({"twice": "2*cost"}).iloc[0]
    assert twice["median"] == pytest.approx(2 * loaded.table.loc["cost", "median"])
    assert twice["se"] == pytest.approx(2 * loaded.table.loc["cost", "se"], rel=0.1)
    played = machine.policy(*loaded.table["mle"])[log.state]
    assert loaded.predict(log).to_numpy() == pytest.approx(played, abs=0.01)


def test_a_version_1_file_with_groups_and_rules_opens_whole(tmp_path):
    """The release wrote it and its figures, with `DirichletModel(dynamics=RULES)` and a mask."""
    kept = json.loads((SAMPLES / "version_1_groups.json").read_text())
    old = birl.load(SAMPLES / "version_1_groups.nc")
    old.save(tmp_path / "again.nc")
    for loaded in (old, birl.load(tmp_path / "again.nc")):
        tables = {"table": loaded.table, "groups": loaded.groups}
        for name, table in (tables | {"what_if": loaded.what_ifs["half"].table}).items():
            assert table[list(kept[name])].to_dict("list") == kept[name]
        assert loaded.checks["check"].tolist() == kept["checks"]
        assert loaded.log_likelihood == kept["log_likelihood"]
        assert loaded.policy.index.unique("group").tolist() == ["north", "south"]
    after = loaded.what_if(NEW, **HALF).table["after"].item()
    assert kept["what_if"]["after_lower"][0] < after < kept["what_if"]["after_upper"][0]


@pytest.mark.parametrize(
    "options",
    [
        {"model": birl.DirichletModel(policy_concentration=2, dynamics=RULES)},
        {"model": birl.DirichletModel(dynamics=machine.MDP)},
        {"model": birl.DirichletModel(np.float32(0.5)), "discount": np.float32(0.9)},
        {"legal": jnp.asarray(LEGAL)},
        {"legal": xr.DataArray(LEGAL.T[::-1], {"action": [1, 0], "state": range(6)})},
    ],
    ids=["rules", "known", "float32", "JAX mask", "labelled mask"],
)
def test_every_kind_of_argument_comes_back_and_gives_the_same_what_if(tmp_path, options):
    found = inferred(machine.simulated(legal=LEGAL), **options)
    found.save(tmp_path / "found.nc")
    loaded = birl.load(tmp_path / "found.nc")
    assert str(loaded) == str(found)
    pd.testing.assert_frame_equal(*(x.what_if(NEW, **HALF).table for x in (loaded, found)))


def test_saving_a_new_what_if_keeps_the_earlier_ones(tmp_path):
    path, loaded = tmp_path / "found.nc", birl.load(SAMPLES / "version_1.nc")
    loaded.save(path)
    for change in ("second", "third"):
        new = birl.WhatIf(loaded.what_ifs["half"].table, change, "episode", 0.05)
        birl.load(path).save(path, what_if=new)
    changes = {name: found.change for name, found in birl.load(path).what_ifs.items()}
    assert changes == {"half": "cost = cost/2", "1": "second", "2": "third"}


def test_predict_needs_a_log():
    with pytest.raises(birl.InputError, match="at least one log"):
        birl.load(SAMPLES / "version_1.nc").predict({})


def test_the_report_has_the_figures_and_keeps_names_as_text(found):
    page = found.report(what_if=found.what_if({"<script>$x_$": "action == 1"}, **HALF))
    assert f"{found.table.loc['cost', 'mle']:.4g}" in page
    assert "&lt;script&gt;$x_$" in page
    assert "<script>" not in page


def test_the_fitted_reward_is_one_that_screen_takes(found):
    played = machine.policy(*found.table["mle"])
    options = {"discount": machine.DISCOUNT, "objective": birl.Entropy()}
    assert birl.noncompatibility(machine.MDP, played, found.rewards(), **options)["fitted"] < 1e-4
