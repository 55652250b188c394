"""A small battery on simulated logs. benchmarks/calibration.py is the full one."""

import numpy as np
import pytest

import bayes_irl as birl

DELTA = 0.05
MDP = birl.envs.random_mdp(12, 4, successors=4, seed=0).mdp
PRIZES = np.random.default_rng(0).random((3, 12))
# They reward states alone, so all of an action's lead comes from where the log says it leads.
REWARDS = {f"r{i}": np.tile(prize[:, None], 4) for i, prize in enumerate(PRIZES)}
POLICY = 0.8 * birl.envs.optimal_policy(MDP, REWARDS["r0"], discount=0.9) + 0.05


@pytest.mark.parametrize(
    "objective",
    ["return", pytest.param("ratio", marks=pytest.mark.slow), birl.Entropy(0.02)],
    ids=str,
)
def test_the_guarded_interval_misses_rarely_where_the_plain_posterior_does_not(objective):
    options = {"episodes": 40, "repeats": 20, "horizon": 8, "draws": 20, "objective": objective}
    misses = birl.calibrate(MDP, POLICY, REWARDS, **options).summary().filter(like="miss")
    assert misses.loc["guarded"].max(axis=None) <= 2 * DELTA
    assert misses.loc["posterior"].max(axis=None) > 3 * DELTA
