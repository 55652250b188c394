import itertools

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_irl as birl
from bayes_irl.planning.host import look_ahead
from bayes_irl.rewards.task import plain_task

MDP = birl.envs.random_mdp(3, 2, seed=1).mdp
TABLES = np.random.default_rng(0).normal(size=(3, 3, 2))
REWARDS = dict(zip("abc", TABLES, strict=True))
RULES = np.eye(2)[list(itertools.product(range(2), repeat=3))]


def every_staged_policy(mdp, horizon):
    """The visits of each deterministic policy, over (policy, stage, state, action)."""
    policies = RULES[list(itertools.product(range(8), repeat=horizon))]
    mass, visits = mdp.start[None], []
    for stage in range(horizon):
        visits.append(mass[..., None] * policies[:, stage])
        mass = np.einsum("psa,sat->pt", visits[-1], mdp.transitions)
    return np.stack(visits, axis=1)


def assert_enumerated(found, visits, tables):
    returns = np.einsum("phsa,rsa->rp", visits, tables)
    best = returns.argmax(axis=1)
    for used, true in itertools.permutations(range(3), 2):
        gap = abs(visits[best[used]] - visits[best[true]]).sum()
        expected = {
            "d_all": abs(returns[used] - returns[true]).max(),
            "visit_gap": gap,
            "loss": returns[true].max() - returns[true, best[used]],
            "loss_bound": gap * abs(tables[true]).max(),
        }
        assert found.loc[("abc"[used], "abc"[true]), list(expected)].to_dict() == pytest.approx(
            expected, abs=1e-8
        )
    assert (found["loss"] <= np.minimum(found["loss_bound"], 2 * found["d_all"]) + 1e-9).all()


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_against_every_policy_with_a_horizon(seed):
    mdp = birl.envs.random_mdp(3, 2, seed=seed).mdp
    tables = np.random.default_rng(seed).normal(size=(3, 3, 2))
    found = birl.distance(mdp, dict(zip("abc", tables, strict=True)), horizon=4)
    assert_enumerated(found, every_staged_policy(mdp, 4), tables)


def test_against_every_policy_with_a_discount():
    chains = np.einsum("psa,sat->pts", RULES, MDP.transitions)
    visits = np.linalg.solve(np.eye(3) - 0.9 * chains, MDP.start)[..., None] * RULES
    assert_enumerated(birl.distance(MDP, REWARDS, discount=0.9), visits[:, None], TABLES)


def test_a_shift_changes_returns_and_no_behaviour_and_ties_are_shared():
    found = birl.distance(MDP, {"a": TABLES[0], "shifted": TABLES[0] + 2, "zero": "0"}, horizon=4)
    assert found.loc["a", "shifted"].tolist() == pytest.approx([8, 0, 0, 0, 0, 0])
    random_play = birl.noncompatibility(MDP, np.full((3, 2), 0.5), REWARDS, horizon=4)["a"]
    assert found.loc[("zero", "a"), "loss"] == pytest.approx(random_play)
    assert found.loc[("a", "zero"), "loss_bound"] == 0


def test_a_posterior_gives_its_mean_dynamics():
    log = MDP.simulate(np.full((3, 2), 0.5), episodes=10, horizon=4)
    moves = np.ones((3, 2, 3))
    np.add.at(moves, (log.state, log.action, log.next_state), 1)
    start = np.bincount(log.state[log.stage == 0], minlength=3) / 10
    mean = birl.MDP(moves / moves.sum(axis=2, keepdims=True), start)
    posterior = birl.fit(log, model=birl.DirichletModel(concentration=1))
    found = birl.distance(posterior, REWARDS, horizon=4)
    assert_enumerated(found, every_staged_policy(mean, 4), TABLES)


def on_moves(**tables):
    dims = "state", "action", "next_state"
    return {name: xr.DataArray(table, dims=dims) for name, table in tables.items()}


def dense_epic(tables, moves, discount):
    """Gleave et al.'s Definitions 4.1 and 4.4, on (S, A, S) arrays."""
    mean = tables.mean(axis=(2, 3))
    shaped = tables + discount * mean[:, None, None] - mean[:, :, None, None]
    shaped -= discount * mean.mean(axis=1)[:, None, None, None]
    covariance = np.cov(shaped.reshape(2, -1), aweights=moves.ravel())
    return np.sqrt((1 - covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])) / 2)


def dense_starc(tables, moves, discount):
    expected = (tables * moves).sum(axis=3)
    values = expected.mean(axis=2) @ np.linalg.inv(np.eye(3) - discount * moves.mean(axis=1)).T
    shaped = expected + discount * np.einsum("sat,rt->rsa", moves, values) - values[..., None]
    return np.linalg.norm(np.subtract(*(each / np.linalg.norm(each) for each in shaped)))


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from([0.9, 0.9999]))
def test_epic_and_starc_match_dense_arrays_and_ignore_shaping(seed, discount):
    mdp, rng = birl.envs.random_mdp(3, 2, seed=seed).mdp, np.random.default_rng(seed)
    tables, potential = rng.normal(size=(2, 3, 2, 3)), 100 * rng.normal(size=3)
    copy = 7 * tables[0] + discount * potential - potential[:, None, None] + 5
    found = birl.distance(mdp, on_moves(a=tables[0], b=tables[1], copy=copy), discount=discount)
    expected = [dense(tables, mdp.transitions, discount) for dense in (dense_epic, dense_starc)]
    assert found.loc[("a", "b"), ["epic", "starc"]].tolist() == pytest.approx(expected, abs=1e-7)
    assert found.loc[("a", "copy"), ["epic", "starc"]].tolist() == [0, 0]


def test_opposite_and_trivial_rewards_mark_the_scale():
    found = birl.distance(MDP, {"a": TABLES[0], "minus": -TABLES[0], "flat": "3"}, horizon=4)
    assert found.loc[("a", "minus"), ["epic", "starc"]].tolist() == pytest.approx([1, 2])
    assert found.loc[("a", "flat"), ["epic", "starc"]].tolist() == pytest.approx([0.5, 1])


def test_shaping_must_vanish_at_an_ending_and_at_the_horizon():
    mdp = birl.MDP(MDP.transitions, [0.5, 0.5, 0], terminal=[2])
    base, potential = "action*state + 1", "(next_state == 1)*(stage < 3) - (state == 1)"
    rewards = {"a": base, "copy": f"2*({base}) + {potential}", "shifted": f"{base} - 3"}
    found = birl.distance(mdp, rewards, horizon=4)[["epic", "starc"]]
    assert found.loc["a", "copy"].tolist() == [0, 0]
    assert found.loc["a", "shifted"].min() > 0.3


def test_the_intervals_of_a_fit_hold_the_truth_about_as_often_as_they_claim():
    truth, held = birl.distance(MDP, REWARDS, discount=0.9), []
    for seed in range(20):
        log = MDP.simulate(np.full((3, 2), 0.5), episodes=200, horizon=4, seed=seed)
        found = birl.distance(birl.fit(log, draws=32), REWARDS, discount=0.9, delta=0.15)
        held += [
            truth[k].between(found[f"{k}_lower"], found[f"{k}_upper"]) for k in ("epic", "starc")
        ]
    assert np.mean(held) == pytest.approx(0.7, abs=0.15)


def test_a_small_delta_takes_the_draws_that_it_needs():
    posterior = birl.fit(MDP.simulate(np.full((3, 2), 0.5), episodes=200, horizon=4), draws=32)
    wide, wider = (birl.distance(posterior, REWARDS, discount=0.9, delta=d) for d in (0.03, 0.001))
    assert (wider["starc_lower"] < wide["starc_lower"]).all()
    with pytest.raises(birl.InputError, match="delta must be"):
        birl.distance(posterior, REWARDS, discount=0.9, delta=1e-9)


def test_epic_spreads_the_unlisted_outcomes_of_a_fit():
    log = MDP.simulate(np.full((3, 2), 0.5), episodes=2, horizon=4)
    posterior, tables = birl.fit(log, draws=4), np.random.default_rng(0).normal(size=(2, 3, 2, 3))
    found = birl.distance(posterior, on_moves(a=tables[0], b=tables[1]), discount=0.9)
    task = plain_task(np.zeros((3, 2, 3)), 3, discount=0.5)
    moves = 2 * look_ahead(task, posterior._fitted.mean.kernel, np.eye(3)[None]).action_values
    assert found["epic"].iloc[0] == pytest.approx(dense_epic(tables, moves, 0.9))


@pytest.mark.parametrize(
    ("source", "rewards", "options", "message"),
    [
        (MDP, {"a": "1"}, {"horizon": 4}, "two or more"),
        (MDP, REWARDS, {"horizon": 4, "delta": 0.1}, "gives no intervals"),
        (MDP, REWARDS, {}, "give horizon="),
        (MDP.transitions, REWARDS, {"horizon": 4}, r"an MDP or fit\(log\)"),
    ],
)
def test_refusals(source, rewards, options, message):
    with pytest.raises(birl.InputError, match=message):
        birl.distance(source, rewards, **options)
