import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from bayes_irl import InputError, linear_rewards, reward_grid
from bayes_irl.rewards.batch import tabulate
from bayes_irl.rewards.families import parameters_of

FEATURES = {"wear": "state", "swap": lambda d: d.action == "replace", "fresh": "next_state == 0"}
WEIGHTS = pd.DataFrame({"swap": [-10, 0], "fresh": [0, 3], "wear": [-1, 2]}, index=["a", "b"])


@pytest.mark.parametrize(
    "weights",
    [
        WEIGHTS,
        {"a": {"swap": -10, "wear": -1}, "b": [2, 0, 3]},
        np.array([[-1, -10, 0], [2, 0, 3]]),
    ],
)
def test_linear_rewards_equal_their_formulas(make_space, dense, weights):
    rewards = {"first": "1", **linear_rewards(FEATURES, weights), "last": "terminated"}
    texts = [
        "1",
        "-state - 10*(action == 'replace')",
        "2*state + 3*(next_state == 0)",
        "terminated",
    ]
    found, expected = (
        dense(tabulate(batch, make_space(endings=(1,)), horizon=None))
        for batch in (rewards, dict(enumerate(texts)))
    )
    np.testing.assert_allclose(found, expected)


def test_features_as_an_array(make_space):
    random, space = np.random.default_rng(0), make_space(range(3), range(2))
    features, weights = random.normal(size=(3, 2, 4)), random.normal(size=(5, 4))
    labelled = xr.DataArray(features, dims=("state", "action", "feature"))
    for given in ((features, pd.DataFrame(weights, columns=list("wxyz"))), (labelled, weights)):
        batch = tabulate(linear_rewards(*given), space, horizon=None)
        np.testing.assert_allclose(batch.pair[0], features @ weights.T)


def test_each_feature_is_tabulated_once(make_space):
    def calls(rewards):
        seen = []
        features = {"f": lambda d: seen.append(1) or d.state}
        tabulate(linear_rewards(features, np.ones((rewards, 1))), make_space(), horizon=None)
        return len(seen)

    assert calls(50) == calls(1)


@pytest.mark.parametrize(
    ("features", "weights", "message"),
    [
        (FEATURES, WEIGHTS.rename(columns={"wear": "waer"}), "Did you mean 'wear'"),
        (FEATURES, WEIGHTS.drop(columns="wear"), "lack the feature 'wear'"),
        (FEATURES, WEIGHTS.set_axis(["a", "a"]), "'a' twice"),
        (FEATURES, {"a": [1, np.nan, 0]}, "reward 'a' must be 3 finite numbers"),
        (FEATURES, np.ones((2, 2)), "3 finite numbers"),
        (FEATURES, np.ones(3), "a row for each reward"),
        (np.ones((3, 2)), np.ones((1, 2)), r"\(S, A, d\)"),
    ],
)
def test_linear_refusals(features, weights, message):
    with pytest.raises(InputError, match=message):
        linear_rewards(features, weights)


def test_a_grid_has_one_reward_for_each_combination(make_space):
    formula = "-theta*state - rc**2*(action == swap)"
    grid = reward_grid(formula, theta=np.array([0.002, 0.1 + 0.2]), rc=[10, -2], swap="replace")
    assert list(grid)[1:3] == ["theta=0.002, rc=-2, swap=replace", "theta=0.3, rc=10, swap=replace"]
    found = tabulate(grid, make_space(), horizon=None).pair[0, 2, 1]
    np.testing.assert_allclose(found, [-100.004, -4.004, -100.6, -4.6])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"thta": [1]}, "Did you mean 'theta'"),
        ({"theta": []}, "no values"),
        ({"theta": [1, 1.0]}, "twice"),
        ({"theta": [np.nan]}, "finite"),
        ({}, "name a parameter"),
    ],
)
def test_grid_refusals(parameters, message):
    with pytest.raises(InputError, match=message):
        reward_grid("theta*state", **parameters)


def test_parameters_survive_merging_and_pickling():
    rewards = {
        **reward_grid("theta*state", theta=[1, 2]),
        "other": "0",
        **linear_rewards({"wear": "state"}, {"a": [5]}),
    }
    table = parameters_of(pickle.loads(pickle.dumps(rewards)))
    assert table.index.tolist() == list(rewards) and list(table) == ["theta", "wear"]
    np.testing.assert_equal(table.values.T, [[1, 2, np.nan, np.nan], [np.nan, np.nan, np.nan, 5]])
    assert parameters_of({"other": "0"}) is None


def test_too_many_values_are_refused_before_they_are_listed():
    for values in (range(10**7), np.zeros(10**7), iter(int, 1)):
        with pytest.raises(InputError, match="limit of 500,000"):
            reward_grid("a*state", a=values)


def test_labelled_weights_are_matched_by_feature():
    weights = xr.DataArray([[1], [2]], {"feature": ["b", "a"]}, ("feature", "draw"))
    assert linear_rewards({"a": "state", "b": "1"}, weights)["w0"].weights == (2, 1)
