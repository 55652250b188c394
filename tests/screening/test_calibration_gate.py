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
    ["return", "ratio", birl.Entropy(0.02)],
    ids=str,
)
def test_the_guarded_interval_misses_rarely_where_the_plain_posterior_does_not(objective):
    options = {"episodes": 40, "repeats": 20, "horizon": 8, "draws": 20, "objective": objective}
    misses = birl.calibrate(MDP, POLICY, REWARDS, **options).summary().filter(like="miss")
    assert misses.loc["guarded"].max(axis=None) <= 2 * DELTA
    assert misses.loc["posterior"].max(axis=None) > 3 * DELTA


def test_no_shortfall_is_found_where_the_actions_change_nothing():
    """All of the witness's lead is then luck, which only the guard's caution takes off."""
    placebo = birl.MDP(np.repeat(MDP.transitions[:, :1], 4, axis=1), MDP.start)
    options = {"episodes": 100, "repeats": 20, "horizon": 8, "draws": 20}
    runs = birl.calibrate(placebo, np.full((12, 4), 0.25), REWARDS, **options).runs
    assert runs["truth"].max() < 1e-9
    misses = (runs["lower"] > 1e-9).groupby(runs["method"]).mean()
    assert misses["guarded"] <= 2 * DELTA
    assert misses["posterior"] > 0.9
