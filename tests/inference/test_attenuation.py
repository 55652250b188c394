"""A prize that acts through dynamics in which the actions differ by little, or not at all."""

import numpy as np
import pytest
from scipy.special import softmax

import bayes_irl as birl

PRIZE, STATES = 10, 12


def inferred(gap, seed=0):
    """A state's actions share 1 - `gap` of a row, which is more than the prior expects."""
    rng, (state, action) = np.random.default_rng(seed), np.ogrid[:STATES, :3]
    shared = rng.dirichlet(np.ones(STATES), (STATES, 1))
    transitions = (1 - gap) * shared + gap * rng.dirichlet(np.full(STATES, 0.3), (STATES, 3))
    value = np.zeros(STATES)
    for _ in range(60):
        q = PRIZE * (state < 4) - (action == 1) + 0.9 * transitions @ value
        value = np.logaddexp.reduce(q, axis=1)
    mdp = birl.MDP(transitions, np.ones(STATES) / STATES)
    log = mdp.simulate(softmax(q, axis=1), episodes=300, horizon=30, seed=seed)
    reward = "prize*(state < 4) - fee*(action == 1)"
    return birl.infer(log, reward, parameters=["prize", "fee"], discount=0.9, draws=200)


def passed(found):
    return found.checks.set_index("check").loc["noise in the dynamics", "passed"]


@pytest.fixture(scope="module")
def hopeless():
    return [inferred(0, seed) for seed in range(8)]


@pytest.fixture(scope="module")
def swamped(hopeless):
    return next(found for found in hopeless if not passed(found))


def test_the_interval_reaches_a_prize_that_noise_has_pulled_towards_zero():
    found = inferred(0.15)
    prize = found.table.loc["prize"]
    assert prize["mle"] + 3 * prize["se"] < PRIZE < prize["upper"] < np.inf
    assert prize["lower"] > 0
    assert passed(found)


def test_a_prize_that_acts_through_noise_alone_is_seldom_missed(hopeless):
    """At a rate of 5%, three misses in eight have a probability of 0.006."""
    assert sum(found.table.loc["prize", "upper"] < PRIZE for found in hopeless) <= 2


def test_a_prize_that_is_swamped_gets_no_interval(swamped):
    assert swamped.table.loc["prize", ["lower", "upper"]].tolist() == [-np.inf, np.inf]
    assert 0.5 < swamped.table.loc["fee", "lower"] < swamped.table.loc["fee", "upper"] < 1.5
    assert not passed(swamped)
    assert "cannot tell the effect of prize from noise" in " ".join(str(swamped).split())


def test_a_result_with_no_interval_is_kept_and_reported(swamped, tmp_path):
    answer = swamped.what_if(
        {"fees": "action == 1"}, parameters={"prize": "prize/2"}, over="long-run"
    )
    assert "prize" in answer.table.loc["fees", "note"]
    swamped.save(tmp_path / "found.nc")
    assert birl.load(tmp_path / "found.nc").table.equals(swamped.table)
    swamped.report(tmp_path / "found.html", what_if=answer)
    assert "from noise" in (tmp_path / "found.html").read_text()
