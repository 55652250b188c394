from dataclasses import replace

import numpy as np
import pytest
import small
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp
from small import HORIZON, MDP

import bayes_irl as birl
from bayes_irl.data.log import concatenate

REWARDS = small.rewards()


def log_policy(reward, temperature=1.0):
    stages, later = [], np.zeros(3)
    for _ in range(HORIZON):
        q = reward / temperature + MDP.transitions @ later
        stages.append(log_softmax(q, axis=1))
        later = logsumexp(q, axis=1)
    return np.array(stages[::-1])


def by_episode(log, reward, temperature=1.0):
    logs = log_policy(reward, temperature)[log.stage, log.state, log.action]
    return np.bincount(log.episode, logs)


def logit_log(reward, episodes, seed=0, temperature=1.0):
    return small.simulated(episodes, seed, np.exp(log_policy(reward, temperature)))


def ranked(log, rewards=REWARDS, **options):
    return birl.rank(log, rewards, **{"horizon": HORIZON, "model": MDP} | options)


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.floats(0.2, 5))
def test_the_figures_are_those_of_a_dense_computation(seed, temperature):
    log, rewards = small.simulated(30, seed), small.rewards(seed)
    table = ranked(log, rewards, temperature=temperature)
    scores = np.array([by_episode(log, reward, temperature) for reward in rewards.values()])
    gaps = scores[scores.sum(axis=1).argmax()] - scores
    assert table.index.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(table["log_likelihood"], scores.sum(axis=1))
    np.testing.assert_allclose(table["gap"], gaps.sum(axis=1), atol=1e-9)
    np.testing.assert_allclose(table["se"], np.sqrt(30) * gaps.std(axis=1, ddof=1), atol=1e-9)


def test_a_fitted_temperature_is_the_likeliest_and_ignores_scale():
    log = logit_log(REWARDS["a"], 300, temperature=0.5)
    rewards = {"a": REWARDS["a"], "large": 1000 * REWARDS["a"], "opposite": -REWARDS["a"]}
    table = ranked(log, rewards, temperature="fit")
    best = minimize_scalar(lambda t: -by_episode(log, REWARDS["a"], t).sum(), bounds=(0.1, 5))
    assert table["temperature"].tolist() == pytest.approx([best.x, 1000 * best.x, np.inf], 1e-3)
    assert table["log_likelihood"].tolist() == pytest.approx([-best.fun] * 2 + [-1200 * np.log(2)])
    assert table["ruled_out"].tolist() == [False, False, True]


def test_people_who_differ_do_not_rule_out_the_best_reward():
    """Half follow each reward, and the two are equally good. Each person has 20 episodes.

    In a row they are found as neighbours. Only if they are shuffled must the clusters be named.
    """
    one = np.array([[1.0, 0]] * 3)
    rewards, rng, wrong = {"a": one, "b": 1 - one, "c": 9 * one}, np.random.default_rng(0), []
    for seed in range(20):
        first = np.clip(rng.binomial(12, 0.5), 1, 11)
        log = concatenate(
            logit_log(one, 20 * first, seed), logit_log(1 - one, 20 * (12 - first), seed)
        )
        frame = log.to_frame().assign(person=log.episode // 20)
        frame["episode"] = rng.permutation(240)[log.episode]
        columns = {"terminated": False, "states": range(3), "next_state": "next_state"}
        shuffled = (birl.read_log(frame, cluster=x, **columns) for x in (None, "person"))
        wrong.append([ranked(each, rewards)["ruled_out"] for each in (log, *shuffled)])
    in_a_row, unnamed, named = np.mean(wrong, axis=0)
    assert max(in_a_row[:2].mean(), named[:2].mean()) <= 0.05 < 0.15 < unnamed[:2].mean()
    assert named[2] > 0.9


def test_a_thin_log_in_which_every_episode_agrees_rules_nothing_out():
    log = small.typed([[(0, 0)]], repeat=3, states=range(3), actions=range(2))
    table = ranked(log, {"a": "0*action", "b": "-action", "c": "-2*action"})
    assert table["se"].max() < 1e-9 < table["gap"].max()
    assert not table["ruled_out"].any()
    assert "only 3 episodes" in table["note"].iloc[0]


def test_learned_dynamics_add_to_the_error_until_a_behavior_log_settles_them():
    rewards = {name: 10 * (np.arange(3) == i)[:, None] * np.ones(2) for i, name in enumerate("abc")}
    log, options = logit_log(rewards["a"], 30), {"model": None, "draws": 24}
    alone = ranked(log, rewards, **options)
    helped = ranked(log, rewards, behavior=small.simulated(20_000, 1, small.UNIFORM), **options)
    known = ranked(log, rewards)
    assert helped["se"].tolist() == pytest.approx(known["se"].tolist(), rel=0.15)
    assert alone["se"].sum() > 1.5 * known["se"].sum()


def test_a_reward_at_a_state_that_the_log_never_shows_is_not_ranked():
    log = small.typed([[(0, 0), (1, 1), (0, 1), (1, 0)]], repeat=30, states=range(3))
    rewards = {
        "seen": "9*action",
        "unseen": "state == 2",
        "arrival": "3*(next_state == 2) - action",
    }
    table = ranked(log, rewards, model=None, draws=4)
    assert table["gap"].isna().tolist() == [False, True, True]
    assert not table["ruled_out"].any()
    others = {"seen": "9*action", "penalty": "-(state == 2)", "undeclared": "state == 7"}
    assert ranked(log, others, model=None, draws=4)["gap"].isna().tolist() == [False, True, True]
    assert "state 2" in table.loc["unseen", "note"]
    assert "random play is likelier" in table.loc["seen", "note"]
    assert ranked(log, rewards)["gap"].notna().all()  # a known model says how to get there
    priced = replace(log, covariates={"price": np.ones((len(log), 1))})
    rewards = {"seen": "price*action", "unseen": "price*action + (state == 2)"}
    assert ranked(priced, rewards, model=None, draws=20)["gap"].isna().tolist() == [False, True]


def test_the_true_reward_is_seldom_ruled_out_and_distant_ones_are():
    rng, true, found = np.random.default_rng(0), REWARDS["a"], []
    for seed in range(60):
        rivals = true + np.array([0.2, 1.5])[:, None, None] * rng.normal(size=(2, 3, 2))
        rewards = dict(zip("abc", [true, *rivals], strict=True))
        found.append(ranked(logit_log(true, 30, seed), rewards)["ruled_out"])
    itself, _, distant = np.mean(found, axis=0)
    assert itself <= 0.05
    assert distant > 0.7


@pytest.mark.parametrize(
    "model",
    [
        birl.DirichletModel(1),
        birl.DirichletModel(dynamics=MDP),
        birl.Dynamics(given={"state": ["state", "action"]}),
    ],
    ids=["flat", "wrapped", "rules"],
)
def test_on_a_long_log_every_kind_of_model_agrees_with_the_true_one(model):
    log = logit_log(REWARDS["a"], 3000)
    table, known = ranked(log, model=model, draws=8), ranked(log)
    assert table["gap"].tolist() == pytest.approx(known["gap"].tolist(), rel=0.1)
    assert table["ruled_out"].tolist() == [False, True, True]


def test_a_screen_that_rules_little_out_points_to_rank():
    lenient, strict = (small.screened(threshold=threshold) for threshold in (100, 0))
    assert "birl.rank" in str(lenient)
    assert "birl.rank" in lenient.report()
    assert "birl.rank" not in str(strict)


def test_illegal_actions_take_no_probability():
    log = small.typed([[(0, 0), (1, 1), (2, 0)]], repeat=6, states=range(3))
    table = ranked(log, dict.fromkeys("abc", "0"), legal="state == 1 or action == 0", discount=0)
    assert table["log_likelihood"].tolist() == pytest.approx([6 * np.log(0.5)] * 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": "fitted"}, "Did you mean 'fit'"),
        ({"temperature": 0}, "temperature must be"),
        ({"horizon": None}, "give horizon="),
        ({"delta": 0.95}, "delta"),
        ({"progress": "no"}, "progress"),
        ({"horizon": None, "discount": 1}, "no finite soft value"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(birl.InputError, match=message):
        ranked(small.simulated(), **options)


def test_the_grid_of_bus_rewards(bus_log):
    log = bus_log
    transitions, level = np.zeros((90, 2, 90)), np.arange(90)
    for step, count in enumerate((1682, 2555, 55)):
        transitions[level, 0, np.minimum(level + step, 89)] += count / 4292
        transitions[:, 1, step] += count / 4292
    grid = birl.reward_grid(
        "-theta*state/1000*(decision == 0) - rc*(decision == 1)",
        theta=[0, 0.5, 1, 2.3, 4, 6, 10],
        rc=[2, 4, 5, 6, 8, 10, 12, 15, 20, 30],
    )
    table = birl.rank(log, grid, discount=0.9999, model=birl.MDP(transitions, level == 0))
    assert table["gap"].idxmin() == "theta=2.3, rc=10"
    assert table["log_likelihood"].max() == pytest.approx(-163.586, abs=0.02)
    assert 3 <= (~table["ruled_out"]).sum() <= 12
