from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from small import HORIZON, MDP, POLICY, UNIFORM, rewards, screened, simulated

import bayes_irl as birl

TRUTH = birl.noncompatibility(MDP, POLICY, rewards(), horizon=HORIZON)
METHODS = ["flat", "posterior", "caty", "guarded", "certified"]


def calibrated(**options):
    options = {"episodes": 50, "repeats": 2, "horizon": HORIZON, "draws": 20} | options
    return birl.calibrate(MDP, POLICY, rewards(), **options)


def too_high(expert, forms, behavior):
    assert len(behavior.episodes) == len(expert.episodes)
    return pd.DataFrame({"estimate": TRUTH + 2, "lower": TRUTH + 1, "upper": TRUTH + 4})[::-1]


def test_the_table_and_the_plot_compare_every_method_at_every_size():
    methods = {"mine": too_high, "zero": lambda *_: 0 * TRUTH}
    found = calibrated(
        episodes=[2000, 20], repeats=3, behavior=UNIFORM, threshold=0.5, methods=methods
    )
    table = found.table
    assert table.index.names == ["method", "episodes", "reward"]
    assert table.index.tolist() == [
        (m, n, r) for m in [*METHODS, *methods] for n in (20, 2000) for r in "abc"
    ]
    assert table.columns.tolist() == ["error", "miss_lower", "miss_upper", "width", "decided"]
    np.testing.assert_allclose(table.loc["mine"], [[2, 1, 0, 3, 1]] * 6)
    np.testing.assert_allclose(table.loc["zero", 20]["error"], TRUTH)
    assert table.loc["zero"].drop(columns="error").isna().all(axis=None)
    means = found.summary()
    for method in METHODS:
        assert means.loc[method, 2000]["error"] < means.loc[method, 20]["error"]
    assert means.loc["guarded", 2000]["width"] < means.loc["guarded", 20]["width"] / 5
    assert (table.loc["certified"][["miss_lower", "miss_upper"]] == 0).all(axis=None)
    line = found.plot().axes[0].lines[3]
    assert (line.get_label(), list(line.get_ydata())) == (
        "guarded",
        means.loc["guarded"]["error"].tolist(),
    )
    assert "certified" in repr(found)


def test_each_run_is_the_screen_of_its_log_on_any_executor():
    seeds = []

    def logs(episodes, seed):
        seeds.append(seed)
        return simulated(episodes, seed)

    found = calibrated(logs=logs)
    table = screened(simulated(50, seeds[1]), seed=seeds[1], draws=20, threshold=100).table
    columns, own = (
        ["estimate", "lower", "upper"],
        found.runs.query("method == 'guarded' and repeat == 1"),
    )
    np.testing.assert_allclose(own[columns], table[columns])
    assert found.table["decided"].isna().all()
    with ThreadPoolExecutor(2) as pool:
        pd.testing.assert_frame_equal(calibrated(logs=logs, executor=pool).runs, found.runs)


def test_a_result_is_calibrated_on_draws_from_its_own_posterior():
    result = screened(behavior=simulated(100, 1, UNIFORM))
    found = result.calibrate(repeats=3, episodes=[5000])
    guarded = found.runs.query("method == 'guarded'")
    drawn = result.idata.posterior["plain"].to_numpy()[0, :3]
    np.testing.assert_allclose(guarded["truth"], drawn.ravel(), atol=0.05)
    np.testing.assert_allclose(guarded["estimate"], guarded["truth"], atol=0.08)
    assert result.calibrate(repeats=1).table.index.unique("episodes").tolist() == [100]
    for absurd in ({"repeats": 10**9}, {"episodes": 10**15}):
        with pytest.raises(birl.InputError, match=next(iter(absurd))):
            result.calibrate(**absurd)


def test_simulated_logs_keep_a_last_decision_that_has_no_outcome():
    frame = simulated().to_frame()[["episode", "state", "action"]]
    shapes = []

    def looks(expert, forms, behavior):
        shapes.append((np.bincount(expert.stage).tolist(), expert.stage[expert.next_state < 0]))
        return 0 * TRUTH

    screened(birl.read_log(frame, terminated=False)).calibrate(repeats=1, methods={"x": looks})
    ((decisions, without_outcome),) = shapes
    assert decisions == [100] * HORIZON
    assert without_outcome.tolist() == [HORIZON - 1] * 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": []}, "episodes is empty"),
        ({"episodes": [10, 2.5]}, "episodes"),
        ({"repeats": 10**9}, "repeats must be .* at most 100000"),
        ({"episodes": [10, 10**15]}, "Lower episodes="),
        ({"episodes": range(1, 10**12)}, "limit of 1,000 sizes"),
        ({"length": 10**9}, "Cut the episodes off sooner"),
        ({"objective": np.zeros(2)}, "objective=.* is not known"),
        ({"suboptimality": range(10**12)}, "must be a pair"),
        ({"methods": {"mine": lambda *_: pd.Series("x", [*"abc"])}}, "numbers"),
        ({"horizn": 3}, "horizon"),
        ({"methods": {"caty": too_high}}, "other than"),
        ({"methods": {"mine": lambda *_: [1, 2, 3]}}, "must return a Series"),
        ({"logs": simulated, "behavior": UNIFORM}, "no behavior"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(birl.InputError, match=message):
        calibrated(**options)
