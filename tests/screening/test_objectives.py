"""The entropy and ratio objectives, against dense dynamic programming in NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import entr, logsumexp, softmax

import bayes_irl as birl

HORIZON = 4
MDP = birl.envs.random_mdp(3, 2, seed=1).mdp
REWARDS = dict(zip("abc", 2 * np.random.default_rng(0).random((3, 3, 2)), strict=True))
ENTROPY = birl.Entropy(0.5)
OBJECTIVES = pytest.mark.parametrize("objective", [ENTROPY, "ratio"], ids=["entropy", "ratio"])


def soft_optimum(transitions, reward, temperature, stages=HORIZON, discount=1):
    value, policy = np.zeros(3), []
    for _ in range(stages):
        worth = reward + discount * transitions @ value
        if temperature:
            value = temperature * logsumexp(worth / temperature, axis=1)
            policy.insert(0, softmax(worth / temperature, axis=1))
        else:
            value = worth.max(axis=1)
    return value, np.array(policy)


def truth(transitions, start, policy, objective, stages=HORIZON, discount=1):
    temperature, found = getattr(objective, "temperature", 0), []
    for reward in REWARDS.values():
        value = np.zeros(3)
        for own in np.broadcast_to(policy, (stages, 3, 2))[::-1]:
            worth = reward + discount * transitions @ value
            value = (own * worth + temperature * entr(own)).sum(axis=1)
        best = start @ soft_optimum(transitions, reward, temperature, stages, discount)[0]
        found.append(1 - start @ value / best if objective == "ratio" else best - start @ value)
    return np.array(found)


EXPERT = soft_optimum(MDP.transitions, REWARDS["a"], 0.5)[1]
LOG = MDP.simulate(EXPERT, episodes=300, horizon=HORIZON)


@OBJECTIVES
@given(seed=st.integers(0, 10**6))
def test_exact(objective, seed):
    mdp = birl.envs.random_mdp(3, 2, seed=seed).mdp
    policy = np.random.default_rng(seed).dirichlet([0.3, 0.3], (HORIZON, 3))
    found = birl.noncompatibility(mdp, policy, REWARDS, horizon=HORIZON, objective=objective)
    np.testing.assert_allclose(found, truth(mdp.transitions, mdp.start, policy, objective))


def test_a_soft_optimal_expert_has_no_shortfall():
    found = birl.noncompatibility(MDP, EXPERT, REWARDS, horizon=HORIZON, objective=ENTROPY)
    assert found["a"] == 0
    assert found[["b", "c"]].min() > 0.1
    assert birl.noncompatibility(MDP, EXPERT, REWARDS, horizon=HORIZON)["a"] > 0.1


def test_entropy_with_a_discount():
    policy = soft_optimum(MDP.transitions, REWARDS["a"], 0.5, 300, 0.9)[1][0]
    found = birl.noncompatibility(MDP, policy, REWARDS, discount=0.9, objective=ENTROPY)
    expected = truth(MDP.transitions, MDP.start, policy, ENTROPY, 300, 0.9)
    np.testing.assert_allclose(found, expected, atol=1e-8)
    assert found["a"] == 0


def test_an_illegal_action_earns_no_entropy():
    rewards, options = {k: 0 * r for k, r in REWARDS.items()}, {"horizon": HORIZON}
    first = np.eye(2)[[0, 0, 0]]
    free = birl.noncompatibility(MDP, first, rewards, objective=ENTROPY, **options)
    np.testing.assert_allclose(free, 0.5 * HORIZON * np.log(2))
    bound = birl.noncompatibility(MDP, first, rewards, objective=ENTROPY, legal=first, **options)
    assert not bound.any()


def test_the_ratio_ignores_scale_and_refuses_costs():
    rewards = {"one": REWARDS["b"], "scaled": 1e6 * REWARDS["b"], "zero": "0"}
    found = birl.noncompatibility(MDP, EXPERT, rewards, horizon=HORIZON, objective="ratio")
    assert found["one"] == pytest.approx(found["scaled"])
    assert found["zero"] == 0
    with pytest.raises(birl.InputError, match="'cost' can be negative"):
        birl.screen(LOG, {"cost": "-state"}, horizon=HORIZON, threshold=0.1, objective="ratio")


@OBJECTIVES
def test_caty_plugs_in_the_frequencies(objective):
    moves, choices = np.zeros((3, 2, 3)), np.zeros((HORIZON, 3, 2))
    np.add.at(moves, (LOG.state, LOG.action, LOG.next_state), 1)
    np.add.at(choices, (LOG.stage, LOG.state, LOG.action), 1)
    start = choices[0].sum(axis=1) / 300
    moves, choices = (n / n.sum(axis=-1, keepdims=True) for n in (moves, choices))
    expected = truth(moves, start, choices, objective)
    if objective == "ratio":  # the expert's return is then its episodes' mean
        earned = np.array([r[LOG.state, LOG.action].sum() / 300 for r in REWARDS.values()])
        expected = 1 - earned / [start @ soft_optimum(moves, r, 0)[0] for r in REWARDS.values()]
    options = {"horizon": HORIZON, "threshold": 0.1, "objective": objective}
    screened = birl.screen(LOG, REWARDS, draws=4, **options).table
    for table in (screened, birl.caty.classify(LOG, REWARDS, by_stage=False, **options)):
        np.testing.assert_allclose(table["caty_best"], expected)
        np.testing.assert_allclose(table["caty_worst"], expected)


@OBJECTIVES
def test_each_draw_and_the_explanation(objective):
    model = birl.DirichletModel(concentration=1, policy_concentration=1, policy_by_stage=False)
    options = {"horizon": HORIZON, "model": model, "draws": 4}
    result = birl.screen(LOG, REWARDS, threshold=0.1, objective=objective, **options)
    posterior = birl.fit(LOG, **options)
    for chain in range(4):
        world = posterior.sample().isel(chain=chain, draw=0)
        moves, policy, start = (world[k].to_numpy() for k in ("transitions", "policy", "start"))
        expected = truth(moves.reshape(3, 2, 3), start, policy, objective)
        np.testing.assert_allclose(result.idata.posterior["plain"][chain, 0], expected)

    def mean(row):
        return row.concentration / row.concentration.sum()

    moves = np.array([[mean(posterior.transition(s, a)) for a in range(2)] for s in range(3)])
    policy = np.array([mean(posterior.policy(state)) for state in range(3)])
    explained = [result.explain(name).losses["loss"].sum() for name in REWARDS]
    np.testing.assert_allclose(explained, truth(moves, mean(posterior.start()), policy, objective))


@OBJECTIVES
def test_the_guard_decides_on_a_long_log(objective):
    exact = truth(MDP.transitions, MDP.start, EXPERT, objective)
    options = {"horizon": HORIZON, "threshold": exact.max() / 2, "objective": objective}
    table = birl.screen(LOG, REWARDS, draws=60, **options).table
    assert table["verdict"].iloc[exact.argmax()] == "incompatible"
    assert ((table["certified_lower"] <= exact + 1e-9) & (exact <= table["certified_upper"])).all()


@pytest.mark.parametrize("model", [None, MDP], ids=["learned", "known"])
def test_noise_is_not_held_against_a_soft_optimal_expert(model):
    options = {"horizon": HORIZON, "threshold": 0, "objective": ENTROPY, "model": model}
    logs = [MDP.simulate(EXPERT, episodes=300, horizon=HORIZON, seed=seed) for seed in range(5)]
    lower = [birl.screen(log, REWARDS, draws=40, **options).table["lower"]["a"] for log in logs]
    assert np.count_nonzero(lower) <= 1
