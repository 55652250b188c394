"""`screen_linear` on simulated logs with a continuous column, against quadrature."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_irl as birl
from bayes_irl.exploration import screen_linear
from benchmarks.continuous import CELLS, FEATURES, REWARDS, UP, X, read, simulate, true_shortfalls

LENGTH = {"horizon": 6}
ENDS = ["lower", "upper"]


def screen(log, rewards=REWARDS, **options):
    usual = {"features": FEATURES, "threshold": 0.5, "draws": 200} | LENGTH
    return screen_linear(log, rewards, **usual | options)


@pytest.fixture(scope="module")
def frame():
    return simulate(300, 6, seed=0)


@pytest.mark.parametrize("length", [LENGTH, {"horizon": None, "discount": 0.9}])
def test_formulas_on_a_continuous_column_match_quadrature(length):
    table = screen(read(simulate(3000, 6, seed=0)), **length).table
    truth = true_shortfalls(**length)
    for column in "estimate", "posterior", "caty_best":
        assert table[column].to_numpy() == pytest.approx(truth, rel=0.1)
    assert table["lower"].between(0.8 * truth, truth).all()
    assert table["upper"].between(truth, 1.2 * truth).all()
    assert table["note"].nunique() == 1


def test_a_mixed_population_is_covered():
    # Decisions taken as independent would miss in about a third of these logs.
    truth, rewards = true_shortfalls(horizon=6, careless=0.3)[0], {"own": REWARDS["own"]}
    logs = (read(simulate(40, 6, seed, careless=0.3)) for seed in range(25))
    lower, upper = np.transpose([screen(log, rewards).table.loc["own", ENDS] for log in logs])
    assert (lower > truth).sum() <= 3
    assert (upper < truth).sum() <= 3
    assert np.median(lower) > 0


def test_features_that_are_only_near_the_truth_leave_no_bias():
    # The value has a kink, which no cubic follows. A long log leaves that bias no noise to hide in.
    _, decisions, options, length = CELLS["wear, discount 0.95"]
    truth, rewards = true_shortfalls(**length, **options)[2], {"r": REWARDS["middle"]}
    logs = (read(simulate(200, decisions, seed, **options)) for seed in range(6))
    table = pd.concat([screen(log, rewards, horizon=None, **length).table for log in logs])
    assert ((table["lower"] > truth) | (table["upper"] < truth)).sum() <= 2
    assert table["estimate"].mean() == pytest.approx(truth, abs=0.05)
    assert (table["upper"] - table["lower"]).max() < 0.25 * truth


def test_the_estimate_takes_out_some_of_the_optimisers_bias():
    # The actions change nothing, so C is 0, and whatever the best policy seems to gain is luck.
    logs = (read(simulate(100, 6, seed, placebo=True)) for seed in range(6))
    mean = pd.concat([screen(log, {"r": "x"}).table for log in logs]).mean(numeric_only=True)
    assert 0 <= mean["estimate"] < 0.8 * mean["caty_best"]
    assert mean["lower"] < 0.1 * mean["estimate"] + 1e-9


def test_copies_within_a_cluster_add_no_certainty(frame):
    few = frame[frame["episode"] < 100].assign(person=lambda f: f["episode"])
    copies = pd.concat([few.assign(episode=few["episode"] + 100 * copy) for copy in range(9)])

    def spread(log):
        return screen(log).idata.posterior["plain"].std(["chain", "draw"])[-1].item()

    assert spread(read(copies, cluster="person")) == pytest.approx(spread(read(few)), rel=0.3)
    assert spread(read(copies)) < spread(read(few)) / 2


@settings(max_examples=4)
@given(st.integers(0, 2**16), st.sampled_from([3, 40]))
def test_names_row_order_and_offsets_do_not_matter(seed, episodes):
    frame, rng = simulate(episodes, 6, seed), np.random.default_rng(seed)
    other = frame.assign(episode=rng.permutation(episodes)[frame["episode"]]).sample(
        frac=1, random_state=rng
    )
    raised = {name: f"{formula} + 1e5" for name, formula in REWARDS.items()}
    one, two = screen(read(frame)).table, screen(read(other), raised).table
    for column in *ENDS, "estimate", "posterior", "caty_best":
        assert two[column].to_numpy() == pytest.approx(one[column], abs=1e-6)


@pytest.mark.parametrize("length, steps", [(LENGTH, 6), ({"horizon": None, "discount": 0.99}, 100)])
def test_no_interval_exceeds_the_rewards_range(length, steps):
    wild = [f"x**{power}" for power in range(1, 9)]
    rewards = {"r": "sin(9*x) * (2*(move == 'up') - 1)", "at the end": "x*(stage == 5)"}
    rewards = rewards if length["horizon"] else {"r": rewards["r"]}
    table = screen(read(simulate(3, 6, seed=0)), rewards, features=wild, **length).table
    for column in *ENDS, "posterior", "caty_worst":
        assert (table[column] <= [2 * steps, 1][: len(rewards)]).all()
    truth = true_shortfalls(**length, tables=np.sin(9 * X) * (2 * UP[None] - 1)).item()
    assert table["lower"]["r"] <= truth <= table["upper"]["r"]


def test_an_illegal_action_is_no_loss_and_is_never_evaluated(frame):
    frame = frame.assign(
        move=frame["move"].where(frame["x"] < 0.9, "down").where(frame["move"].notna())
    )
    high = {"r": "100*(move == 'up')*(x >= 0.9) + 0*x"}
    assert screen(read(frame), high).table["verdict"].item() == "incompatible"
    undefined = {"r": "where(move == 'up', 0*log(0.9 - x), 0) + 0.01*(move == 'up')"}
    table = screen(read(frame), undefined, legal="move == 'down' or x < 0.9").table
    assert table["upper"].item() <= 0.06


def test_a_reward_earned_only_in_unmet_states_is_not_compatible(frame):
    table = screen(read(frame), {"far": "x > 5", "zero": "0"}).table
    assert table["verdict"].tolist() == ["undecided", "compatible"]
    assert "same in every state met" in table["note"]["far"]


@pytest.mark.parametrize("columns", [["side"], ["left", "right"]])
def test_a_column_or_an_interaction_that_the_features_omit_is_allowed_for(columns):
    # The action moves towards the reward or away, as `side` has it. The features ignore `side`.
    rng = np.random.default_rng(0)
    left, right, action = rng.integers(2, size=(3, 600))
    side = left ^ right
    first = pd.DataFrame(
        {"episode": range(600), "side": side, "x": rng.random(600), "action": action}
    ).assign(left=left, right=right)
    second = first.assign(x=(side == action) + rng.random(600) / 10)
    log = birl.read_log(pd.concat([first, second]), state=[*columns, "x"], terminated=False)
    poor, good = (
        screen(log, {"r": "x"}, horizon=2, threshold=0.25, features=features)
        for features in (["x"], ["x", " != ".join(columns)])
    )
    assert poor.checks.query("check == 'features'")["passed"].tolist() == [False]
    assert good.checks["passed"].all()
    for result in poor, good:
        assert result.table.loc["r", ENDS].tolist() == pytest.approx([0.5, 0.5], abs=0.1)


def test_text_labels_compare_in_their_own_order(frame):
    names = ["low", "mid", "high"]
    level = (3 * frame["x"]).astype(int)
    text = read(frame.assign(x=pd.Categorical.from_codes(level, names, ordered=True)))
    worded = screen(text, {"r": "(x >= 'mid') + (next_x > 'mid')"}, features=["x > 'low'"])
    coded = screen(
        read(frame.assign(x=level)), {"r": "(x >= 1) + (next_x > 1)"}, features=["x > 0"]
    )
    assert worded.table["caty_best"].item() == pytest.approx(coded.table["caty_best"].item())


def test_a_covariate_is_a_state_and_weights_are_refused(frame):
    frame = frame.assign(kind=frame["episode"] % 2, survey=1 + frame["episode"] % 3)
    columns, rewards = {"action": "move", "terminated": "done"}, {"r": "kind*x"}
    one = screen(birl.read_log(frame, state=["x", "kind"], **columns), rewards).table
    two = screen(read(frame, covariates=["kind"]), rewards).table
    assert two["estimate"].item() == pytest.approx(one["estimate"].item(), rel=0.03)
    assert two["caty_best"].item() == pytest.approx(one["caty_best"].item())
    with pytest.raises(birl.InputError, match="has weights"):
        screen(read(frame, weight="survey"))


def test_episodes_that_join_late_do_not_shrink_the_shortfall():
    frame = simulate(2000, 6, seed=0).query("episode % 2 == 0 or step >= 3")
    table = screen(read(frame, origin=0), {"own": REWARDS["own"]}).table
    for column in "estimate", "posterior", "caty_best":
        assert table[column].item() == pytest.approx(true_shortfalls(**LENGTH)[0], rel=0.2)
    with pytest.raises(birl.InputError, match="start at different steps"):
        screen(read(frame))
    with pytest.raises(birl.InputError, match="no episode shows stage 0"):
        screen(read(frame.query("step >= 3"), origin=0))


def test_a_linear_family_and_named_features_are_their_formulas(frame):
    family = birl.linear_rewards({"up": "move == 'up'", "x": "x"}, {"r": [-0.1, 1]})
    named = dict(enumerate(FEATURES))
    one = screen(read(frame), family, features=named).table
    assert one[ENDS].equals(screen(read(frame), {"r": "-0.1*(move == 'up') + x"}).table[ENDS])


@pytest.mark.parametrize("features", [["mileage"], ["mileage", "mileage**2"]])
def test_poor_features_are_not_confident_and_wrong_on_the_buses(shared_data, features):
    # The truth is from value iteration on 90 bins of 5,000 miles, with steps of 0, 1 or 2 bins.
    buses = pd.read_csv(shared_data / "rust_bus" / "bus_engines.csv").query("group == 4")
    log = birl.read_log(
        buses, episode="Bus_ID", state="mileage", action="decision", terminated=False
    )
    costs = [(0.002293, 10.075), (0.002293, 2), (0.0715, 7.636)]
    rewards = {str(c): "where(decision == 0, -{}*mileage/5000, -{})".format(*c) for c in costs}
    result = screen(log, rewards, features=features, horizon=None, discount=0.99)
    truth = np.array([1.98, 0.79, 103.2])
    assert (result.table["lower"] < 1.1 * truth).all()  # the bins have an error of their own
    assert (result.table["upper"] > truth).all()
    assert result.table["estimate"].to_numpy() == pytest.approx(truth, rel=0.3)
