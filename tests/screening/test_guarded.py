"""One distribution for C: the table, `p_compatible`, `compare` and ArviZ read the same draws."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from small import assert_one_answer, screened, simulated

import bayes_irl as birl
from bayes_irl.results.record import Settings
from bayes_irl.results.result import assemble
from bayes_irl.results.verdicts import Shortfalls
from bayes_irl.uncertainty.intervals import Span


def result_of(drawn, floor, ceiling, **options):
    count = drawn.shape[1]
    found = Shortfalls(
        estimate=(np.median(floor, axis=0) + np.median(drawn, axis=0)) / 2,
        drawn=drawn,
        cases=Span(drawn, drawn),
        guard=Span(floor, ceiling),
        caty=Span(drawn[0], drawn[0]),
    )
    return assemble(
        pd.RangeIndex(count),
        found,
        Settings(horizon=1, draws=len(drawn), **options),
        unit=np.ones(count),
        trivial=np.zeros(count, bool),
        optimal_return=drawn,
        expert_return=0 * drawn,
        about={},
    )


@settings(max_examples=40)
@given(
    st.integers(0, 2**16),
    st.sampled_from([(40, 1), (200, 2), (1000, 5)]),
    st.sampled_from([0.05, 0.1, 0.3]),
    st.sampled_from([(0, 0), (0.3, 0.8), (0.5, np.inf)]),
)
def test_the_table_is_read_from_the_draws(seed, size, delta, allowed):
    """Some floors lie above their ceilings, and some ceilings are infinite."""
    rng, (draws, stride) = np.random.default_rng(seed), size
    drawn = np.maximum(rng.normal(rng.uniform(0, 2, 30), rng.uniform(0, 0.5, 30), (draws, 30)), 0)
    floor, ceiling = (
        np.maximum(drawn[::stride] + rng.normal(to, 0.3, 30), 0) for to in (-0.2, 0.2)
    )
    ceiling[:, :3] = np.where(rng.random((len(floor), 3)) < [0.03, 0.4, 1], np.inf, ceiling[:, :3])
    options = {"threshold": 0.7, "delta": delta, "suboptimality": allowed}
    assert_one_answer(result_of(drawn, floor, ceiling, **options))


def test_a_guard_that_adds_nothing_leaves_a_normal_posterior_and_its_pairing():
    rng = np.random.default_rng(0)
    drawn = 10 + rng.normal(size=(8000, 1)) + rng.normal([0, 0.3], 0.2, (8000, 2))
    result = result_of(drawn, drawn, drawn, threshold=10.4)
    expected = stats.norm.cdf([0.4, 0.1], scale=np.hypot(1, 0.2))
    np.testing.assert_allclose(result.table["p_compatible"], expected, atol=0.02)
    assert result.compare(0, 1) == pytest.approx(stats.norm.cdf(0.3, scale=0.08**0.5), abs=0.02)


def test_the_monte_carlo_check_names_the_end_that_was_widened():
    """Widening takes `upper` far from the threshold, and `lower` is then the nearer."""
    ceiling = np.append(np.full(191, 0.99), np.full(9, 50.0))[:, None]
    result = result_of(np.ones((200, 1)), np.full((200, 1), 0.9), ceiling, threshold=1)
    check = result.checks.set_index("check").loc["monte carlo"]
    assert (check["passed"], check["value"], check["low"], check["high"]) == (False, 50, 0.99, 50)


def test_screens_and_their_combination_give_one_answer():
    parts = [screened(simulated(40, seed), draws=200) for seed in range(2)]
    for result in (*parts, birl.combine(parts)):
        assert_one_answer(result)


def test_a_thin_log_is_not_sure_that_useless_actions_matter():
    """Actions change no outcome, so C is 0 for a reward on states, and 0.005 for the fee."""
    mdp = birl.envs.random_mdp(12, 2, successors=4, seed=0).mdp
    mdp, policy = birl.MDP(mdp.transitions[:, [0, 0]], mdp.start), np.full((12, 2), 0.5)
    forms = {"placebo": "state % 2", "fee": "-0.001*action", "another": "state < 6"}
    truth = birl.noncompatibility(mdp, policy, forms, horizon=10)
    np.testing.assert_allclose(truth, [0, 0.005, 0], atol=1e-9)
    wrong, plain_wrong = [], []
    for seed in range(20):
        log = mdp.simulate(policy, episodes=20, horizon=10, seed=seed)
        result = birl.screen(log, forms, horizon=10, threshold=0.05, draws=100, seed=seed)
        p = result.table.loc["placebo", "p_compatible"]
        wrong.append([p < 0.05, result.compare("fee", "placebo") > 0.95])
        plain_wrong.append(result.table.loc["placebo", "posterior"] > 0.05)
    assert all(plain_wrong)
    assert np.sum(wrong, axis=0).max() <= 3  # at a rate of δ, more come once in 60 times
