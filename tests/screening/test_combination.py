import numpy as np
import pandas as pd
import pytest

import bayes_irl as birl
from examples import two_environments

REWARDS = dict(zip("abc", np.random.default_rng(0).random((3, 3, 2)), strict=True))
POLICY = np.array([[0.8, 0.2], [0.3, 0.7], [0.5, 0.5]])
WORLDS = {name: birl.envs.random_mdp(3, 2, seed=seed).mdp for seed, name in enumerate(("x", "y"))}


def screen(world, rewards=REWARDS, **options):
    log = WORLDS[world].simulate(POLICY, episodes=400, horizon=4)
    return birl.screen(log, rewards, **{"horizon": 4, "threshold": 0.5, "draws": 100} | options)


def largest(results, column):
    return np.max([result.table[column] for result in results], axis=0)


@pytest.fixture(scope="module")
def parts():
    return {name: screen(name, delta=0.1) for name in WORLDS}


@pytest.fixture(scope="module")
def halved():
    """The same draws, read at half the δ."""
    return {name: screen(name, delta=0.05) for name in WORLDS}


def test_the_largest_c_with_delta_shared_out(parts, halved):
    both = birl.combine(parts)
    for column in ("caty_best", "caty_worst", "certified_lower", "certified_upper"):
        np.testing.assert_allclose(both.table[column], largest(halved.values(), column))
    assert both.pac["epsilon_caty"] == max(r.pac["epsilon_caty"] for r in halved.values())
    again = birl.combine(halved, delta=0.1)
    for column in ("lower", "upper"):
        np.testing.assert_allclose(again.table[column], largest(halved.values(), column))
    assert again.pac["epsilon_posterior"] == max(
        r.pac["epsilon_posterior"] for r in halved.values()
    )
    exact = np.max(
        [birl.noncompatibility(m, POLICY, REWARDS, horizon=4) for m in WORLDS.values()], 0
    )
    assert (
        (both.table["certified_lower"] <= exact) & (exact <= both.table["certified_upper"])
    ).all()


def test_draws_are_the_largest_of_independent_draws(parts):
    posterior = birl.combine({"one": parts["x"], "same": parts["x"]}).idata.posterior
    each = posterior["by_environment"]
    np.testing.assert_array_equal(posterior["plain"], each.max("environment"))
    one, same = (each.sel(environment=e, reward="a").to_numpy().ravel() for e in ("one", "same"))
    np.testing.assert_array_equal(np.sort(one), np.sort(same))
    assert abs(np.corrcoef(one, same)[0, 1]) < 0.4
    gap = posterior["optimal_return"] - posterior["expert_return"]
    np.testing.assert_allclose(gap, posterior["plain"])


def test_more_results_never_raise_the_lower_end_by_chance(parts):
    many = birl.combine([parts["x"]] * 5)
    assert (many.table["lower"] <= parts["x"].table["lower"]).all()
    assert (many.table["upper"] >= parts["x"].table["upper"]).all()


def test_rewards_are_matched_by_name(parts):
    backwards = screen("y", dict(reversed(REWARDS.items())), delta=0.1)
    expected = birl.combine(parts).table
    pd.testing.assert_frame_equal(birl.combine(parts | {"y": backwards}).table, expected)


def test_each_result_keeps_its_suboptimality_and_draws(halved):
    lenient = screen("y", suboptimality=(0.1, 9), draws=200)
    both = birl.combine({"x": halved["x"], "y": lenient}, delta=0.1)
    for column in ("lower", "upper", "caty_best"):
        np.testing.assert_allclose(both.table[column], largest([halved["x"], lenient], column))
    assert "its own suboptimality" in both.table["note"].iloc[0]


def test_loaded_results_say_what_they_cannot_certify(parts, halved, tmp_path):
    def reloaded(result):
        result.save(tmp_path / "result.nc")
        return birl.load(tmp_path / "result.nc")

    live, loaded = birl.combine(parts), birl.combine(parts | {"y": reloaded(parts["y"])})
    pd.testing.assert_frame_equal(loaded.table.iloc[:, :11], live.table.iloc[:, :11])
    assert np.isinf([*loaded.table["certified_upper"], loaded.pac["epsilon_caty"]]).all()
    assert loaded.table["note"].str.contains("certificate of y .* delta=0.05").all()
    heeded = birl.combine(parts | {"y": reloaded(halved["y"])}, delta=0.1)
    np.testing.assert_allclose(heeded.table["certified_upper"], live.table["certified_upper"])
    again = reloaded(live)
    pd.testing.assert_frame_equal(again.table, live.table)
    assert repr(again) == repr(live)


def test_refusals(parts, halved):
    x = parts["x"]
    renamed = dict(zip("abd", REWARDS.values(), strict=True))
    cases = {
        "two or more": [x],
        "'y' is a str": {"x": x, "y": "y.nc"},
        "read at delta=0.005, and one has too few draws": [x] * 20,
        "differ in delta": [x, halved["y"]],
        "differ in threshold": [x, screen("y", draws=4, threshold=1)],
        "differ in scale": [x, screen("y", draws=4, scale="relative")],
        "Reward 'c' is in only one": [x, screen("y", renamed, draws=4, delta=0.1)],
    }
    for message, results in cases.items():
        with pytest.raises(birl.InputError, match=message):
            birl.combine(results)


def test_a_second_environment_rejects_a_reward():
    results, both = two_environments.main(episodes=100, draws=100)
    assert results["dry"].table["verdict"].tolist() == ["compatible", "compatible", "incompatible"]
    assert both.table["verdict"].tolist() == ["compatible", "incompatible", "incompatible"]
    assert "It is incompatible in: icy." in both.table.loc["likes the highway", "note"]
