"""A small battery on simulated logs. benchmarks/calibration.py is the full one."""

import numpy as np
import pytest

import bayes_irl as birl

LOGS, DELTA = 25, 0.05
MDP = birl.envs.random_mdp(12, 4, successors=4, seed=0).mdp
PRIZES = np.random.default_rng(0).random((3, 12))
# They reward states alone, so all of an action's lead comes from where the log says it leads.
REWARDS = {f"r{i}": np.tile(prize[:, None], 4) for i, prize in enumerate(PRIZES)}
POLICY = 0.8 * birl.envs.optimal_policy(MDP, REWARDS["r0"], discount=0.9) + 0.05


@pytest.fixture(scope="module", params=["return", "ratio", birl.Entropy(0.02)], ids=str)
def results(request):
    logs = [MDP.simulate(POLICY, episodes=40, horizon=8, seed=seed) for seed in range(LOGS)]
    options = {"horizon": 8, "threshold": 1, "draws": 40, "objective": request.param}
    return [birl.screen(log, REWARDS, seed=seed, **options) for seed, log in enumerate(logs)]


def miss_rates(results, intervals):
    objective = results[0].settings.objective
    truth = birl.noncompatibility(MDP, POLICY, REWARDS, horizon=8, objective=objective).to_numpy()
    lower, upper = np.swapaxes(intervals, 0, 1)
    return (lower > truth).mean(), (upper < truth).mean()


def test_each_end_of_the_guarded_interval_misses_rarely(results):
    assert max(miss_rates(results, [r.table[["lower", "upper"]].T for r in results])) <= 2 * DELTA


def test_the_plain_posterior_would_fail_this_gate(results):
    drawn = [result.idata.posterior["noncompatibility"] for result in results]
    plain = [each.quantile([DELTA, 1 - DELTA], ["chain", "draw"]) for each in drawn]
    assert max(miss_rates(results, plain)) > 3 * DELTA
