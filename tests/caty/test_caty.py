import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from small import HORIZON, MDP, POLICY, UNIFORM, rewards, screened, simulated, typed

import bayes_irl as birl
from bayes_irl.caty import certificate
from bayes_irl.data.counts import Entries, TransitionCounts


def test_algorithm_3_by_hand_and_with_an_uncovered_expert():
    """The behavior log covers a1, which leads to a reward of 0.5. The expert's a2 leads to 1."""
    labels = {"states": ["start", "half", "one", "none"], "actions": ["a1", "a2"]}
    expert = typed([[("start", "a2"), ("one", "a1")]], 4, **labels)
    behavior = typed([[("start", "a1"), ("half", "a1")]], 4, **labels)
    reward = {"r": "0.5*(state == 'half') + (state == 'one')"}
    options = {"horizon": 2, "behavior": behavior, "threshold": (0.1, -0.1)}
    row = birl.caty.classify(expert, reward, **options).loc["r"]
    returns = row.lowest_optimal_return, row.highest_optimal_return, row.expert_return
    assert returns == (0.5, 1, 1)
    assert row[:4].tolist() == [0, 0, True, False]
    pooled = birl.caty.classify(expert, reward, pool=True, split=False, **options).loc["r"]
    assert pooled.lowest_optimal_return == 1
    sloppy = birl.caty.classify(behavior, reward, suboptimality=(0.1, 0.2), **options).loc["r"]
    assert sloppy[:2].tolist() == pytest.approx([0, 0.3])


def test_a_single_reward_estimates_each_stage_from_its_own_episodes():
    truth, one = (
        birl.noncompatibility(MDP, POLICY, rewards(), horizon=HORIZON),
        {"a": rewards()["a"]},
    )
    options = {"horizon": HORIZON, "threshold": 1, "behavior": simulated(40_000, 1, UNIFORM)}
    split, again, whole = (
        birl.caty.classify(simulated(40_000), one, **options, **extra).loc["a", "caty_best"]
        for extra in ({}, {"seed": 1}, {"split": False})
    )
    assert len({split, again, whole}) == 3
    assert [split, whole] == pytest.approx([truth["a"]] * 2, abs=0.05)


@given(st.integers(0, 2**16), st.floats(1e-4, 3))
def test_no_row_in_the_kl_ball_moves_the_mean_further(seed, radius):
    rng = np.random.default_rng(seed)
    p, gap = rng.dirichlet(np.ones(4)), rng.random(4)

    def dual(log_slack):  # any value bounds the least mean gap from below, and the best attains it
        slack = np.exp(log_slack)
        return slack - np.exp(p @ np.log(gap + slack) - radius)

    least = -optimize.minimize_scalar(dual, bounds=(-30, 10)).fun
    share = certificate._share(p @ gap, p @ gap**2, radius)
    assert (1 - share) * (p @ gap) <= least + 1e-9


@pytest.mark.parametrize("samples", [5, 200])
def test_the_radius_covers_a_coin(samples):
    heads = np.arange(1, samples)
    counts = np.stack([heads, samples - heads], axis=1)
    beta = certificate.radius(np.repeat(heads - 1, 2), counts.ravel(), len(heads), 2, 0.05)
    for chance in (0.02, 0.5):
        outside = special.rel_entr(counts / samples, [chance, 1 - chance]).sum(axis=1) > beta
        assert stats.binom.pmf(heads, samples, chance) @ outside <= 0.05
    assert (beta * samples < np.log(20) + np.log(samples) + 1).all()


@pytest.mark.parametrize("chance", [0.01, 0.3, 0.9])
def test_the_bound_on_a_mean_covers_a_coin(chance):
    mean = np.arange(301) / 300
    error = certificate.mean_error(mean * (1 - mean), 300, 0.05)
    assert stats.binom.pmf(np.arange(301), 300, chance) @ (mean + error < chance) <= 0.05
    assert error[150] < 0.12


@pytest.mark.parametrize("length", [{"horizon": HORIZON}, {"horizon": None, "discount": 0.9}])
def test_the_certificate_holds_and_shrinks(length):
    truth, widths = birl.noncompatibility(MDP, POLICY, rewards(), **length), []
    for episodes in (3, 30, 300, 30_000):
        behavior = simulated(episodes, 1, UNIFORM)
        table = screened(simulated(episodes), behavior=behavior, draws=4, **length).table
        assert (table["certified_lower"] <= truth).all()
        assert (truth <= table["certified_upper"]).all()
        widths.append((table["certified_upper"] - table["certified_lower"]).mean())
    assert widths[3] < widths[2] / 4 < widths[1]


def test_screen_takes_an_explored_log():
    """It stands here to share the programs of the test above."""
    truth = birl.noncompatibility(MDP, POLICY, rewards(), horizon=HORIZON)
    threshold = (truth.min() + truth.max()) / 2
    behavior = birl.explore(MDP, horizon=HORIZON, episodes=2000, strategy="uniform")
    table = screened(simulated(5000), behavior=behavior, threshold=threshold, draws=100).table
    verdicts = table["verdict"][[truth.idxmin(), truth.idxmax()]]
    assert verdicts.tolist() == ["compatible", "incompatible"]


def test_sample_sizes_have_the_corrected_constants():
    sizes = {"epsilon": 0.1, "delta": 0.1, "horizon": 1, "states": 5, "actions": 5, "rewards": 1}
    online = birl.caty.online_sample_size(**sizes)
    assert (online.expert_episodes, online.behavior_is_rate) == (2952, True)
    often, rarely = (birl.caty.offline_sample_size(least_visit=d, **sizes) for d in (0.1, 0.01))
    assert (often.expert_episodes, often.behavior_is_rate) == (2952, False)
    assert rarely.behavior_episodes == pytest.approx(10 * often.behavior_episodes, rel=1e-3)


@pytest.mark.parametrize("ending", [0.05, 0.5])
def test_the_radius_covers_a_row_with_censored_visits(ending):
    """Of the visits that go on, to state 0 or 1, two thirds do not show where."""
    truth = np.array([0.3 * (1 - ending), 0.7 * (1 - ending), ending])
    cells = np.append(truth * [1 / 3, 1 / 3, 1], 2 / 3 * (1 - ending))
    drawn = np.random.default_rng(0).multinomial(200, cells, 2000)
    row, outcome = drawn[:, :3].nonzero()
    seen = TransitionCounts(
        Entries(row, outcome, (1, 2, 1000)), drawn[row, outcome], drawn[:, 3].reshape(1, 2, 1000)
    )
    frequency = seen.completed / 200
    assert frequency[outcome == 2].sum() / 2000 == pytest.approx(ending, abs=0.003)
    divergence = np.bincount(row, special.rel_entr(frequency, truth[outcome]))
    beta = certificate.censored_radius(seen, 0.05).ravel()
    assert (divergence > beta).mean() <= 0.05
    assert (beta * 200 < (1 + drawn[:, 3] / drawn[:, :2].sum(axis=1)) * np.log(20 * 200**2)).all()
