"""Logs on which a less wary interval is confident and wrong."""

from functools import partial

import numpy as np
import pytest
from small import HORIZON, MDP, POLICY, UNIFORM, rewards, screened, simulated, typed

import bayes_irl as birl
from bayes_irl.screening import draws, solver


def test_real_differences_between_rarely_tried_actions_count_towards_upper():
    transitions, chance = np.zeros((22, 10, 22)), np.random.default_rng(0).random((22, 10))
    transitions[..., 20], transitions[..., 21] = chance, 1 - chance
    mdp = birl.MDP(transitions, (np.arange(22) < 20) / 20, terminal=[20, 21])
    expert = mdp.simulate(np.eye(10)[[0] * 22], episodes=2000, horizon=1)
    behavior = mdp.simulate(np.full((22, 10), 0.1), episodes=1200, horizon=1, seed=1)
    table = screened(expert, {"win": "next_state == 20"}, behavior=behavior, horizon=1).table
    truth = (chance.max(axis=1) - chance[:, 0])[:20].mean()
    assert table.loc["win", "lower"] < truth < table.loc["win", "upper"]


def test_the_expert_may_do_anything_at_stages_that_the_log_never_reaches():
    log = MDP.simulate(np.eye(2)[[0, 0, 0]], episodes=300, horizon=2)
    forms = {"switch": "action == (stage >= 2)", "stay": "action == 0"}
    table = screened(log, forms).table
    assert table["verdict"].tolist() == ["undecided"] * 2
    assert "2 of the 4 stages" in table.loc["stay", "note"]
    table = screened(log, forms, model=birl.DirichletModel(policy_by_stage=False)).table
    assert table["verdict"].tolist() == ["incompatible", "compatible"]


def test_one_episode_does_not_fix_the_start():
    """The expert is right in state 0, where it began, and wrong in state 1."""
    log = typed([[(0, 0)] * 300 + [(1, 0)] * 300 + [(0, 1), (1, 1), (1, None)]])
    options = {"horizon": None, "discount": 0.1, "threshold": 0.2, "draws": 100}
    row = screened(log, {"r": "action == state"}, **options).table.loc["r"]
    assert row.posterior < 0.2
    assert row.verdict == "undecided"


@pytest.mark.parametrize("length", [{"horizon": HORIZON}, {"horizon": None, "discount": 0.9}])
def test_a_huge_offset_or_penalty_hides_no_shortfall(length):
    form, never = rewards()["a"], POLICY == 0
    forms = {"offset": form + 1e7, "penalty": form - 1e9 * never, "tame": form - 1e3 * never}
    exact = birl.noncompatibility(MDP, POLICY, forms, **length)
    assert exact["penalty"] == pytest.approx(exact["tame"], rel=1e-3)
    plain = birl.noncompatibility(MDP, POLICY, rewards(), **length)["a"]
    assert exact["offset"] == pytest.approx(plain, rel=1e-3)
    table = screened(forms=forms, behavior=simulated(100, 1, UNIFORM), **length).table
    assert (table["caty_best"] > exact / 2).all()


@pytest.mark.slow
def test_a_huge_penalty_does_not_loosen_the_solver_on_many_states(monkeypatch):
    mdp, reward = birl.envs.random_mdp(250, 2, successors=3)
    log = mdp.simulate(np.eye(2)[[0] * 250], episodes=100, horizon=100)
    never = np.outer(np.arange(250) == 0, [0, 1])
    forms = {"huge": reward - 1e8 * never, "tame": reward - 1e2 * never}
    drawn = screened(log, forms, horizon=None, discount=0.9, draws=4).idata.posterior
    huge, tame = drawn["optimal_return"].to_numpy().T
    np.testing.assert_allclose(huge, tame, rtol=1e-3)

    # Draws in which value iteration fails are made again, with policy iteration behind it.
    monkeypatch.setattr(solver, "by_sweeps", lambda _, __, guess: (guess, False))
    monkeypatch.setattr(draws, "_draw", partial(draws._draw))  # so that it is traced afresh
    again = screened(log, forms, horizon=None, discount=0.9, draws=4).idata.posterior
    np.testing.assert_allclose(again["optimal_return"], drawn["optimal_return"], rtol=1e-4)


def test_what_cannot_be_measured_is_said():
    result = screened(forms={"a": "1e15 + 100*action", "b": "action", "zero": "0"})
    assert ["rounding" in note for note in result.table["note"]] == [True, False, False]
    assert result.more_episodes("zero").expert_episodes == 0
    log = simulated(policy=np.eye(2)[[0, 0, 0]])
    assert "no unit" in screened(log, uncovered="forbid", scale="relative").table.loc["a", "note"]
