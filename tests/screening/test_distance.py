import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_irl as birl

MDP = birl.envs.random_mdp(3, 2, seed=1).mdp
PAYS = np.random.default_rng(0).normal(size=(3, 3, 2))
REWARDS = dict(zip("abc", PAYS, strict=True))
RULES = np.eye(2)[list(itertools.product(range(2), repeat=3))]


def every_staged_policy(mdp, horizon):
    """The visits of each deterministic policy, over (policy, stage, state, action)."""
    policies = RULES[list(itertools.product(range(8), repeat=horizon))]
    mass, visits = mdp.start[None], []
    for stage in range(horizon):
        visits.append(mass[..., None] * policies[:, stage])
        mass = np.einsum("psa,sat->pt", visits[-1], mdp.transitions)
    return np.stack(visits, axis=1)


def assert_enumerated(found, visits, pays):
    returns = np.einsum("phsa,rsa->rp", visits, pays)
    best = returns.argmax(axis=1)
    for used, true in itertools.permutations(range(3), 2):
        gap = abs(visits[best[used]] - visits[best[true]]).sum()
        expected = {
            "d_all": abs(returns[used] - returns[true]).max(),
            "visit_gap": gap,
            "loss": returns[true].max() - returns[true, best[used]],
            "loss_bound": gap * abs(pays[true]).max(),
        }
        assert found.loc["abc"[used], "abc"[true]].to_dict() == pytest.approx(expected, abs=1e-8)
    assert (found["loss"] <= np.minimum(found["loss_bound"], 2 * found["d_all"]) + 1e-9).all()


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_against_every_policy_with_a_horizon(seed):
    mdp = birl.envs.random_mdp(3, 2, seed=seed).mdp
    pays = np.random.default_rng(seed).normal(size=(3, 3, 2))
    found = birl.distance(mdp, dict(zip("abc", pays, strict=True)), horizon=4)
    assert_enumerated(found, every_staged_policy(mdp, 4), pays)


def test_against_every_policy_with_a_discount():
    chains = np.einsum("psa,sat->pts", RULES, MDP.transitions)
    visits = np.linalg.solve(np.eye(3) - 0.9 * chains, MDP.start)[..., None] * RULES
    assert_enumerated(birl.distance(MDP, REWARDS, discount=0.9), visits[:, None], PAYS)


def test_a_shift_changes_returns_and_no_behaviour_and_ties_are_shared():
    found = birl.distance(MDP, {"a": PAYS[0], "shifted": PAYS[0] + 2, "zero": "0"}, horizon=4)
    assert found.loc["a", "shifted"].tolist() == pytest.approx([8, 0, 0, 0])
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
    assert_enumerated(found, every_staged_policy(mean, 4), PAYS)


@pytest.mark.parametrize(
    ("world", "rewards", "options", "message"),
    [
        (MDP, {"a": "1"}, {"horizon": 4}, "two or more"),
        (MDP, REWARDS, {}, "give horizon="),
        (MDP.transitions, REWARDS, {"horizon": 4}, r"an MDP or fit\(log\)"),
    ],
)
def test_refusals(world, rewards, options, message):
    with pytest.raises(birl.InputError, match=message):
        birl.distance(world, rewards, **options)
