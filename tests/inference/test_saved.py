"""An inference in ArviZ, in a file and on a page."""

from pathlib import Path

import arviz as az
import machine
import numpy as np
import pandas as pd
import pytest
from machine import inferred

import bayes_irl as birl

HALF = {"parameters": {"cost": "cost/2"}, "over": "long-run"}


@pytest.fixture(scope="module")
def found():
    return inferred(draws=400)


def test_arviz_summarises_and_compares_by_episode(found):
    summary = az.summary(found.idata)
    assert summary.index.tolist() == ["wear", "cost"]
    assert (summary["ess_bulk"].astype(float) > 150).all()
    az.plot_pair(found.idata)
    by_episode = found.idata.log_likelihood["decisions"]
    assert by_episode.sizes["episode"] == 60
    first = (found.idata.posterior[name].to_numpy()[0, 0] for name in ("wear", "cost"))
    plain = machine.log_likelihood(machine.simulated(), *first)
    assert float(by_episode[0, 0].sum()) == pytest.approx(plain, abs=1)  # the draws are widened
    loo = az.loo(found.idata)
    elpd = loo["elpd_loo"] if isinstance(loo, pd.Series) else loo.elpd
    assert elpd == pytest.approx(found.log_likelihood - 2, abs=1)  # as AIC has it
    poorer = inferred(parameters={"wear": "Normal(0, 0.01)", "cost": None}, draws=400)
    assert az.compare({"no wear": poorer.idata, "wear": found.idata}).index[0] == "wear"


def test_a_saved_inference_comes_back_whole(found, tmp_path):
    answer = found.what_if({"new": "action == 1"}, **HALF)
    found.save(tmp_path / "found.nc", what_if={"half": answer})
    loaded = birl.load(tmp_path / "found.nc")
    assert str(loaded) == str(found)
    assert loaded.rewards() == found.rewards()
    for name in ("table", "checks", "policy"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(found, name))
    assert np.array_equal(loaded.idata.posterior["cost"], found.idata.posterior["cost"])
    pd.testing.assert_frame_equal(loaded.what_ifs["half"].table, answer.table)
    pd.testing.assert_frame_equal(
        loaded.what_if({"new": "action == 1"}, **HALF).table, answer.table
    )


def test_a_saved_function_is_not_run(tmp_path):
    def reward(wear, cost, state, action):
        return -wear * state * (action == 0) - cost * (action == 1)

    inferred(reward=reward).save(tmp_path / "found.nc")
    with pytest.raises(birl.InputError, match="Python function, which a file cannot hold"):
        birl.load(tmp_path / "found.nc").what_if({"new": "action == 1"}, **HALF)


def test_a_version_1_file_opens_and_answers_a_what_if():
    """It holds `machine.simulated(20)`, fitted with the true dynamics and 40 draws."""
    loaded = birl.load(Path(__file__).parent / "samples" / "version_1.nc")
    log = machine.simulated(20)
    assert loaded.log_likelihood == pytest.approx(machine.log_likelihood(log, *loaded.table["mle"]))
    assert loaded.idata.posterior["cost"].shape == (4, 10)
    again, stored = loaded.what_if({"new": "action == 1"}, **HALF), loaded.what_ifs["half"]
    assert again.table["after"].tolist() == pytest.approx(stored.table["after"].tolist())
    assert "cost = cost/2" in loaded.report()


def test_the_report_has_the_figures_and_keeps_names_as_text(found):
    page = found.report(what_if=found.what_if({"<script>$x_$": "action == 1"}, **HALF))
    assert f"{found.table.loc['cost', 'mle']:.4g}" in page
    assert "&lt;script&gt;$x_$" in page
    assert "<script>" not in page


def test_the_fitted_reward_is_one_that_screen_takes(found):
    played = machine.policy(*found.table["mle"])
    options = {"discount": machine.DISCOUNT, "objective": birl.Entropy()}
    assert birl.noncompatibility(machine.MDP, played, found.rewards(), **options)["fitted"] < 1e-4
