"""Problems with known answers: from the paper, from published models, and small traps."""

import subprocess
import sys
from importlib.metadata import distribution

import numpy as np
import pytest
from small import screened, simulated, typed

import bayes_irl as birl

EXACT = {"threshold": 0.5, "draws": 24}


def test_muffin_cake_and_soup():
    """Examples 4.1 and 4.2 of Lazzati et al. (2025)."""
    rewards = {"r1": [[0.99, 1, 0]], "r2": [[0, 1, 0]], "r1'": [[0.99, 0, 1]]}
    mdp, policy = birl.MDP(np.ones((1, 3, 1)), [1]), [[1, 0, 0]]
    exact = birl.noncompatibility(mdp, policy, rewards, horizon=1)
    np.testing.assert_allclose(exact, [0.01, 1, 0.01])
    log = mdp.simulate(policy, episodes=200, horizon=1)
    table = birl.screen(log, rewards, horizon=1, **EXACT).table
    for column in ("caty_best", "caty_worst", "posterior"):
        np.testing.assert_allclose(table[column], exact, atol=1e-3)
    assert table["verdict"].tolist() == ["compatible", "incompatible", "compatible"]


@pytest.mark.parametrize("episodes", [10, 10_000])
def test_an_action_that_is_never_tried_leaves_theorem_61_undecided(episodes):
    labels = {"states": ["s0", "s1", "s2"], "actions": ["a1", "a2"]}
    log = typed([[("s0", "a1"), ("s1", "a1")]], episodes, **labels)
    result = birl.screen(log, {"r": "state == 's2'"}, horizon=2, **EXACT)
    row = result.table.loc["r"]
    assert (row.caty_best, row.caty_worst, row.verdict) == (0, 1, "undecided")
    assert (row.caty_best_ok, row.caty_worst_ok, row.trivial) == (True, False, False)
    assert "uncovered" in row.note
    assert result.explain("r").uncovered.index[0] == ("s0", "a2")
    if episodes > 10:
        advice = result.more_episodes("r")
        assert advice.expert_episodes is None
        assert "No amount" in advice.message
        assert advice.pairs.index[0] == ("s0", "a2")
        forbidden = birl.screen(log, {"r": "state == 's2'"}, horizon=2, uncovered="forbid", **EXACT)
        assert forbidden.table.loc["r", "caty_worst"] == 0


def test_icu_sepsis_survival_rates():
    path = distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")
    with np.load(path) as data:
        ward = birl.MDP(data["tx_mat"], data["d_0"], terminal=[713, 714, 715])
        policies = data["expert_policy"], np.full((716, 25), 1 / 25)
    survival = {"survival": "next_state == 714"}
    found = [birl.noncompatibility(ward, p, survival, discount=1).item() for p in policies]
    np.testing.assert_allclose(found, [0.8751 - 0.7818, 0.8751 - 0.7801], atol=1e-4)


def test_an_expert_who_quits_on_the_last_step_is_optimal():
    log = typed([[("job", "work")] * 9 + [("job", "quit")]], 200, terminated=True)
    pay = {"pay": "1 + 2*(action == 'quit')"}
    row = birl.screen(log, pay, horizon=10, **EXACT).table.loc["pay"]
    assert (row.caty_worst, row.verdict) == (0, "compatible")
    assert row.posterior < 0.01
    pooled = birl.DirichletModel(policy_by_stage=False)
    row = birl.screen(log, pay, horizon=10, model=pooled, **EXACT).table.loc["pay"]
    assert row.posterior == pytest.approx(4.18, abs=0.2)


def test_only_a_termination_offers_a_way_out():
    rows = [[(0, "stay"), (0, "stay"), (0, "leave"), (0, None)]]
    ended, cut = (
        birl.screen(typed(rows, 50, terminated=flag), {"cost": "-1"}, discount=0.9, **EXACT).table
        for flag in (True, False)
    )
    assert ended.loc["cost", "caty_best"] == pytest.approx(0.9 + 0.81)
    assert cut.loc["cost", ["caty_worst", "trivial"]].tolist() == [0, True]


def test_an_action_that_no_log_names_does_not_raise_the_optimum():
    log = typed([[(0, 0)], [(0, 2)], [(0, 3)]], 20)
    table = birl.screen(log, {"r": "action == 1"}, horizon=1, **EXACT).table
    assert table.loc["r", ["upper", "caty_worst"]].tolist() == [0, 0]


def test_the_best_legal_action_is_optimal():
    log = typed([[(0, 1), (1, 2), (0, None)]], 300, actions=[0, 1, 2])
    options = {"horizon": 2, **EXACT}
    legal = birl.screen(log, {"r": "action"}, legal="state == 1 or action < 2", **options).table
    assert legal.loc["r", ["caty_worst", "verdict"]].tolist() == [0, "compatible"]
    assert birl.screen(log, {"r": "action"}, **options).table.loc["r", "caty_best"] == 1
    with pytest.raises(birl.InputError, match="row 1: legal forbids action 2 in state 1"):
        birl.screen(log, {"r": "action"}, legal="action < 2", **options)


@pytest.mark.parametrize("scale", ["absolute", "relative"])
def test_zero_and_constant_rewards_are_trivial(scale):
    result = screened(forms={"zero": "0", "constant": "1e6 / 3", "other": "action"}, scale=scale)
    table = result.table
    assert table["trivial"].tolist() == [True, True, False]
    assert not table.isna().any(axis=None)
    assert (table.loc[:"constant", ["upper", "posterior", "caty_worst"]] == 0).all(axis=None)
    assert result.compare("zero", "constant") == 0.5
    assert result.explain("constant").losses.empty


def test_a_loop_that_pays_is_unbounded_and_one_that_might_exist_gives_an_infinite_bound():
    looping = typed([[(0, "stay"), (0, "leave")]], 5, terminated=True)
    with pytest.raises(birl.InputError, match=r"'pay'.*unbounded"):
        birl.screen(looping, {"pay": "1"}, discount=1, **EXACT)
    leaving = typed([[(0, "leave")]], 5, terminated=True, actions=["stay", "leave"])
    result = birl.screen(leaving, {"pay": "1"}, discount=1, **EXACT)
    row = result.table.loc["pay"]
    assert (row.upper, row.caty_worst, row.certified_upper) == (np.inf,) * 3
    assert row.verdict == "undecided"
    assert "No certificate" in row.note
    assert not result.table.isna().any(axis=None)
    assert not result.pac.isna().any()


def test_a_tiny_concentration_gives_valid_draws_and_zero_is_refused():
    result = screened(simulated(3), model=birl.DirichletModel(1e-6, 1e-6))
    assert np.isfinite(result.idata.posterior["noncompatibility"]).all()
    with pytest.raises(birl.InputError, match="concentration"):
        birl.DirichletModel(concentration=0)


@pytest.mark.parametrize("rows", [[[(0, 0)]], [[(0, 0), (1, 1), (0, 1)]]])
def test_a_single_short_episode_settles_nothing(rows):
    log = typed(rows, states=[0, 1, 2], actions=[0, 1])
    result = screened(log, threshold=0.5)
    assert not result.table.isna().any(axis=None)
    assert (result.table["upper"] > 0.5).all()
    assert max(map(len, str(result).splitlines())) <= 80


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux gives it")
@pytest.mark.slow
def test_twenty_thousand_declared_states_fit_in_a_gigabyte():
    program = """
import pandas as pd, bayes_irl as birl
frame = pd.DataFrame({"episode": 0, "state": range(100), "action": [0, 1] * 50})
log = birl.read_log(frame, terminated=False, states=range(20_000))
print(birl.screen(log, {"r": "action"}, horizon=3, threshold=1, draws=4).table.caty_best["r"])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    best, kilobytes = map(float, run.stdout.split())
    assert best == 2  # the expert earns 1 of 3
    assert kilobytes < 900_000
