"""One small problem that many tests share, so that its programs compile once."""

import numpy as np
import pandas as pd

import bayes_irl as birl

HORIZON = 4
MDP = birl.envs.random_mdp(3, 2, seed=1).mdp
POLICY = np.array([[0.9, 0.1], [0.2, 0.8], [1.0, 0.0]])
UNIFORM = np.full((3, 2), 0.5)


def rewards(seed=0):
    return dict(zip("abc", np.random.default_rng(seed).normal(size=(3, 3, 2)), strict=True))


def simulated(episodes=100, seed=0, policy=POLICY):
    return MDP.simulate(policy, episodes=episodes, horizon=HORIZON, seed=seed)


def screened(log=None, forms=None, **options):
    options = {"threshold": 1, "horizon": HORIZON, "draws": 24} | options
    return birl.screen(simulated() if log is None else log, forms or rewards(), **options)


def typed(episodes, repeat=1, **options):
    """A log from lists of (state, action)."""
    rows = [(i, *row) for i, episode in enumerate(episodes * repeat) for row in episode]
    frame = pd.DataFrame(rows, columns=["episode", "state", "action"])
    return birl.read_log(frame, **{"terminated": False} | options)


def assert_one_answer(result):
    table, delta = result.table, result.settings.delta
    drawn = np.concatenate(result.idata.posterior["noncompatibility"].to_numpy())
    for method in ("lower", "higher"):
        ends = np.quantile(drawn, [delta, 1 - delta], axis=0, method=method)
        np.testing.assert_array_equal(ends, table[["lower", "upper"]].T)
    np.testing.assert_allclose(np.median(drawn, axis=0), table["estimate"])
    p = table["p_compatible"]
    np.testing.assert_array_equal(p, (drawn <= result.settings.threshold).mean(axis=0))
    said = np.select([p > 1 - delta, p < delta], ["compatible", "incompatible"], "undecided")
    assert said.tolist() == table["verdict"].tolist()
