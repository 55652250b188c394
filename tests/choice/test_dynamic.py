"""A machine whose owner sees a price, and looks ahead, against plain dynamic programming."""

import machine
import numpy as np
import pandas as pd
import pytest
from machine import DISCOUNT, MDP, WEAR, inferred, maximum, passed, read
from scipy.special import logsumexp, softmax

import bayes_irl as birl

REWARD = "-wear*state*(action == 0) - cost*price*(action == 1)"
PRICES = np.array([0.5, 1.0, 1.5])
EPISODES, STEPS = 60, 20
NEW = {"new": "action == 1"}


def policies(wear, cost, prices, fresh, horizon=None):
    """Over (stage, price, state, action). A `fresh` price has these weights at every decision."""
    reward = np.stack(np.broadcast_arrays(-wear * WEAR, -cost * prices[:, None]), axis=-1)
    value, stages = np.zeros((len(prices), 6)), []
    for _ in range(horizon or 60):
        later = value if fresh is None else fresh[None] @ value
        stages.append(reward + DISCOUNT * np.einsum("sat,pt->psa", MDP.transitions, later))
        value = np.logaddexp(stages[-1][..., 0], stages[-1][..., 1])
    found = softmax(np.array(stages[::-1] if horizon else stages[-1:]), axis=-1)
    return np.broadcast_to(found, (STEPS, *found.shape[1:]))


def simulated(level, played, seed=0):
    """`level` is the position of each decision's price, over (episode, stage)."""
    rng, state, rows = np.random.default_rng(seed), np.zeros(len(level), int), []
    for stage, own in enumerate(level.T):
        action = (rng.random(len(own)) < played[stage, own, state, 1]).astype(int)
        row = {"episode": np.arange(len(own)), "step": stage, "level": own}
        rows.append(pd.DataFrame(row | {"state": state, "action": action}))
        state = (rng.random((len(own), 1)) > MDP.transitions[state, action].cumsum(1)).sum(axis=1)
    return pd.concat(rows).sort_values(["episode", "step"], ignore_index=True)


def as_log(frame, prices=PRICES, **options):
    frame = frame.assign(price=prices[frame["level"]])
    return read(frame, step="step", covariates=["price"], **options)


def each_decision(frame, played):
    return np.log(played[frame["step"], frame["level"], frame["state"], frame["action"]])


def followed(level, played, states):
    """The probability of replacing, over (episode, stage), with the state fed back."""
    mass, found = np.eye(6)[states], []
    for stage, own in enumerate(level.T):
        pairs = mass[..., None] * played[stage, own]
        found.append(pairs[..., 1].sum(axis=1))
        mass = np.einsum("esa,sat->et", pairs, MDP.transitions)
    return np.transpose(found)


STEADY = np.arange(EPISODES)[:, None] % 3 + np.zeros(STEPS, int)
FRESH = np.random.default_rng(0).integers(3, size=(EPISODES, STEPS))
WEIGHTS = np.bincount(FRESH.ravel()) / FRESH.size
KINDS = {"steady": (STEADY, None), "fresh": (FRESH, WEIGHTS)}


@pytest.fixture(
    scope="module",
    params=[("steady", None), ("fresh", None), ("steady", STEPS), ("fresh", STEPS)],
    ids=str,
)
def case(request):
    kind, horizon = request.param
    level, fresh = KINDS[kind]

    def owner(wear, cost, prices=PRICES):
        return policies(wear, cost, prices, fresh, horizon)

    frame = simulated(level, owner(0.5, 3))
    return inferred(as_log(frame), REWARD, horizon=horizon), frame, level, owner


def test_the_maximum_is_that_of_dynamic_programming(case):
    found, frame, _, owner = case
    point, top = maximum(lambda *x: each_decision(frame, owner(*x)).sum(), [0.5, 3])
    assert found.table["mle"].tolist() == pytest.approx(point, rel=1e-3)
    assert found.log_likelihood == pytest.approx(top, abs=1e-4)
    assert found.checks["passed"].all()


def test_dearer_prices_along_the_log(case):
    found, _, level, owner = case
    table = found.what_if(NEW, columns={"price": "price + 0.4"}, over="log", by="stage // 10").table
    wanted = followed(level, owner(*found.table["mle"], PRICES + 0.4), np.zeros(EPISODES, int))
    halves = wanted.reshape(EPISODES, 2, 10).mean(axis=(0, 2))
    assert table["after"].tolist() == pytest.approx(halves, rel=1e-5)


@pytest.mark.parametrize("start", ["first", "last"])
def test_some_decisions_from_the_first_or_the_last_states(case, start):
    found, frame, level, owner = case
    played, states = owner(*found.table["mle"]), frame.groupby("episode")["state"].agg(start)
    steps = 8
    if start == "last" and not np.array_equal(played[0], played[-1]):
        played, steps = played[-1:], 1  # the horizon leaves one decision
    if level is FRESH:
        played, level = np.einsum("p,hpsa->hsa", WEIGHTS, played)[:, None], 0 * level
    wanted = followed(level[:, :steps], played, states).sum(axis=1).mean()
    assert found.what_if(NEW, over=8, start=start).table["before"].item() == pytest.approx(wanted)


def test_prices_that_the_fit_never_saw(case):
    """With a fresh price, the expert still expects those of the fit."""
    found, frame, level, owner = case
    theta, prices = found.table["mle"], np.append(PRICES, 2.5)
    horizon = None if np.array_equal(*owner(*theta)[[0, -1]]) else STEPS
    played = policies(*theta, prices, np.append(WEIGHTS, 0) if level is FRESH else None, horizon)
    frame = frame.assign(level=frame["level"].replace(2, 3))
    wanted = np.bincount(frame["episode"], each_decision(frame, played))
    np.testing.assert_allclose(found.score(as_log(frame, prices)), wanted, rtol=1e-6)


def test_a_persistent_price_fails_the_check():
    level = np.repeat(FRESH[:, :4], 5, axis=1)
    found = inferred(as_log(simulated(level, policies(0.5, 3, PRICES, WEIGHTS))), REWARD)
    assert not passed(found)["fresh price"]
    assert "goes with its last value" in found.table.loc["cost", "note"]


def test_a_price_may_be_missing_in_a_state_that_closes_its_action():
    played = policies(0.5, 3, PRICES, WEIGHTS).copy()
    played[:, :, 0] = 1, 0
    frame = simulated(FRESH, played)
    hidden = frame.assign(level=frame["level"].where(frame["state"] > 0, 3))
    whole, partial = (
        inferred(as_log(x, np.append(PRICES, np.nan)), REWARD, legal="state > 0 or action == 0")
        for x in (frame, hidden)
    )
    assert (abs(whole.table["mle"] - partial.table["mle"]) < whole.table["se"] / 10).all()


def test_two_continuous_covariates_under_rules(monkeypatch):
    """A sample of the rows stands for them all, in the plan and in the long run."""
    monkeypatch.setattr("bayes_irl.choice.situations._SAMPLED_CELLS", 0)  # as with many states
    rng, count = np.random.default_rng(0), EPISODES * STEPS
    price, bonus = rng.lognormal(0, 0.5, count), rng.normal(size=count)

    def owner(wear, cost):
        reward = np.stack(np.broadcast_arrays(bonus[:, None] - wear * WEAR, -cost * price[:, None]))
        value = np.zeros(6)
        for _ in range(25):
            q = reward + DISCOUNT * (MDP.transitions @ value).T[:, None]
            value = logsumexp(q, axis=0).mean(axis=0)
        return np.broadcast_to(np.moveaxis(softmax(q, axis=0), 0, -1), (STEPS, count, 6, 2))

    frame = simulated(np.arange(count).reshape(EPISODES, STEPS), owner(0.5, 3))
    log = read(frame.assign(price=price, bonus=bonus), step="step", covariates=["price", "bonus"])
    rules = birl.Dynamics(
        {"state": "min(where(action == 1, 0, state) + more, 5)"},
        shocks={"more": {0: 0.35, 1: 0.5, 2: 0.15}},
    )
    found = inferred(log, REWARD + " + bonus*(action == 0)", model=rules)
    point, _ = maximum(lambda *x: each_decision(frame, owner(*x)).sum(), found.table["mle"])
    assert (abs(found.table["mle"] - point) < found.table["se"] / 20).all()
    wanted = machine.long_run(owner(*found.table["mle"])[0].mean(axis=0))[:, 1].sum()
    before = found.what_if(NEW, over="long-run").table["before"].item()
    assert before == pytest.approx(wanted, rel=0.005)


def test_types_that_see_a_steady_price():
    cost = np.where(np.arange(EPISODES) % 2, 1.5, 5)
    played = policies(0.5, 1, np.outer([5, 1.5], PRICES).ravel(), None)
    frame = simulated(STEADY + 3 * (cost < 2)[:, None], played)
    frame["level"] %= 3

    def log_likelihood(wear, low, high, odds):
        own = (each_decision(frame, policies(wear, x, PRICES, None)) for x in (low, high))
        low, high = (np.bincount(frame["episode"], x) for x in own)
        return (np.logaddexp(low, high + odds) - np.logaddexp(0, odds)).sum()

    _, top = maximum(log_likelihood, [0.5, 1.5, 5, 0.1])
    found = inferred(as_log(frame), REWARD, types=2, vary=["cost"])
    assert found.log_likelihood == pytest.approx(top, abs=1e-3)


def test_a_normal_cost_with_a_fresh_price():
    frame = simulated(FRESH, policies(0.5, 3, PRICES, WEIGHTS))
    other = simulated(FRESH, policies(0.5, 1.5, PRICES, WEIGHTS))
    frame = frame.where(frame["episode"] % 2 == 0, other)
    found = inferred(as_log(frame), REWARD, vary=["cost"])
    (wear, cost), sd = found.table["mle"], found.spread["mle"].item()
    nodes, weights = np.polynomial.hermite_e.hermegauss(41)
    own = (each_decision(frame, policies(wear, cost + sd * z, PRICES, WEIGHTS)) for z in nodes)
    own = np.array([np.bincount(frame["episode"], x) for x in own])
    wanted = logsumexp(own, axis=0, b=weights[:, None] / weights.sum()).sum()
    assert found.log_likelihood == pytest.approx(wanted, abs=0.1)
    assert 0.3 < sd < 1.2


def test_episodes_that_join_late_are_at_their_own_stage():
    """The machine wears only from stage 10 on."""
    still = machine.dynamics((1, 0, 0)).transitions
    transitions = np.where(np.arange(STEPS)[:, None, None, None] < 10, still, MDP.transitions)

    def owner(wear, cost):
        value, stages = np.zeros(6), []
        for own in transitions[::-1]:
            stages.append(np.column_stack([-wear * WEAR, np.full(6, -cost)]) + own @ value)
            value = logsumexp(stages[-1], axis=1)
        return softmax(np.array(stages[::-1]), axis=-1)

    mdp = birl.MDP.by_stage(transitions, np.full(6, 1 / 6))
    frame = mdp.simulate(owner(0.5, 3), episodes=EPISODES, horizon=STEPS).to_frame()
    frame = frame.query("step >= episode % 8")[["episode", "step", "state", "action"]]
    options = {"model": mdp, "horizon": STEPS, "discount": 1}
    with pytest.raises(birl.InputError, match="origin="):
        inferred(read(frame, step="step"), **options)
    log = read(frame, step="step", origin=0)
    found = inferred(log, **options)
    point, _ = maximum(lambda *x: np.log(owner(*x)[log.stage, log.state, log.action]).sum(), [1, 3])
    assert found.table["mle"].tolist() == pytest.approx(point, rel=1e-3)

    played, wanted = owner(*found.table["mle"]), np.zeros(STEPS)
    for first, state in frame.groupby("episode")[["step", "state"]].first().to_numpy():
        mass = np.eye(6)[state]
        for stage in range(first, STEPS):
            wanted[stage] += mass @ played[stage, :, 1] / EPISODES
            mass = np.einsum("s,sa,sat->t", mass, played[stage], transitions[stage])
    table = found.what_if(NEW, start="first", by="stage").table
    assert table["before"].tolist() == pytest.approx(wanted)
