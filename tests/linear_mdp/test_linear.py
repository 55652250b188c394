"""The linear path: its limits in a table, its options, and the two examples."""

import gymnasium as gym
import numpy as np
import pytest

import bayes_irl as birl
from bayes_irl.exploration import explore_linear, screen_linear
from examples import continuous_states, hard_instance

MDP, REWARD = birl.envs.random_mdp(3, 2, seed=1)
ONE_HOT, HORIZON = np.eye(6).reshape(3, 2, 6), 3
TABLES = {"true": REWARD, "other": np.array([[1, 0], [0, 0.5], [-1, 0]])}
WEIGHTS = {name: table.ravel() for name, table in TABLES.items()}
POLICY = birl.envs.optimal_policy(MDP, REWARD, horizon=HORIZON)


@pytest.fixture(scope="module")
def logs():
    behavior = explore_linear(MDP, features=ONE_HOT, horizon=HORIZON, episodes=400)
    return {"expert": MDP.simulate(POLICY, episodes=400, horizon=HORIZON), "behavior": behavior}


def screen(logs, **options):
    usual = {"rewards": WEIGHTS, "features": ONE_HOT, "horizon": HORIZON, "threshold": 0.3}
    return screen_linear(**usual | {"draws": 100} | logs | options)


def test_one_hot_features_converge_to_the_tabular_answer():
    truth = birl.noncompatibility(MDP, POLICY, TABLES, horizon=HORIZON)
    errors, widths = [], []
    for episodes in 100, 10_000:
        expert = MDP.simulate(POLICY, episodes=episodes, horizon=HORIZON)
        log = birl.explore(MDP, horizon=HORIZON, episodes=episodes, strategy="rflin")
        table = screen({"expert": expert, "behavior": log}).table
        tabular = birl.caty.classify(
            expert, TABLES, threshold=0, horizon=HORIZON, behavior=log, online=False
        )
        errors.append(abs(table[["caty_best", "posterior"]].sub(truth, axis=0)).max().max())
        widths.append((table["upper"] - table["lower"]).max())
    assert errors[1] < min(0.04, errors[0])
    assert widths[1] < widths[0] / 5
    assert table["caty_best"].to_numpy() == pytest.approx(tabular["caty_best"], abs=0.01)
    assert table["verdict"].tolist() == ["compatible", "incompatible"]


def test_the_experts_own_start_is_used():
    # Nothing moves. Action 0 earns 1 in state 0 and 0.2 in state 1; action 1 earns 0.2 and 0.
    rewards = {"r": np.array([1, 0.2, 0.2, 0]), "half": np.array([1, 0.2, 0.2, 0]) / 2}
    options = {"rewards": rewards, "features": np.eye(4).reshape(2, 2, 4), "horizon": 1}
    for start, action, truth, verdict in ((1, 0, 0, "compatible"), (0, 1, 0.8, "incompatible")):
        behavior = [([1 - start], [played]) for played in (0, 1)] * 100
        table = screen(
            {"expert": [([start], [action])] * 200, "behavior": behavior}, **options
        ).table
        found = table.loc["r", ["lower", "caty_best", "posterior", "upper"]].tolist()
        assert found == pytest.approx([truth] * 4, abs=0.02)
        assert table["verdict"]["r"] == verdict


@pytest.mark.parametrize(
    "length", [{"horizon": 6, "discount": 0.8}, {"horizon": None, "discount": 0.9}]
)
def test_discounts_and_cut_off_episodes_match_the_exact_answer(length):
    policy = np.array([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]])
    frame = MDP.simulate(policy, episodes=6000, horizon=6).to_frame()
    frame = frame[frame["step"] < 2 + frame["episode"] % 5]
    expert = birl.read_log(frame, terminated=False)
    rewards = {"cost": "state*action - action", "arrival": "(next_state == 1) - 0.3*action"}
    table = screen(
        {"expert": expert}, rewards=rewards, features=["state", "state**2"], **length
    ).table
    truth = birl.noncompatibility(MDP, policy, rewards, **length)
    assert table["lower"].between(0.8 * truth, truth).all()
    assert table["upper"].between(truth, 1.2 * truth).all()
    for column in "estimate", "posterior", "caty_best":
        assert table[column].to_numpy() == pytest.approx(truth, rel=0.1)


def test_windows_do_not_make_endings_look_common():
    # Action 0 earns 1 and ends with probability 0.2; action 1 earns 0.3. C = 1 / 0.28 - 3.
    mdp = birl.MDP([[[0.8, 0.2], [1, 0]], [[0, 1], [0, 1]]], [1, 0], terminal=[1])
    frames = (
        mdp.simulate([p, p], episodes=8000, horizon=3).to_frame() for p in ([0, 1], [0.5, 0.5])
    )
    expert, behavior = (birl.read_log(frame, terminated="terminated") for frame in frames)
    options = {
        "rewards": {"r": "1 - 0.7*action"},
        "features": "1",
        "horizon": None,
        "discount": 0.9,
    }
    row = screen({"expert": expert, "behavior": behavior}, **options).table.loc["r"]
    assert row["posterior"] == pytest.approx(0.571, abs=0.2)
    assert 0.1 < row["lower"] < 0.571 < row["upper"] < 1.2


def test_the_result_is_a_screens_result(logs, tmp_path):
    rewards = WEIGHTS | {"again": WEIGHTS["other"], "zero": np.zeros(6), "flat": np.full(6, -7.0)}
    result = screen(logs, rewards=rewards)
    assert result.table["trivial"].tolist() == [False, False, False, True, True]
    assert (result.table["certified_upper"] == np.inf).all()
    assert result.compare("true", "other") == 1
    assert result.compare("other", "again") == 0.5
    assert result.checks.query("check == 'linear model'")["passed"].all()
    result.save(tmp_path / "linear.nc")
    assert birl.load(tmp_path / "linear.nc").table.equals(result.table)


def test_units_of_features_and_rewards_do_not_matter(logs):
    units = np.geomspace(1e-4, 1e4, 6)
    shifted = {name: (10 * weights - 500) / units for name, weights in WEIGHTS.items()}
    columns = ["lower", "upper", "caty_best", "unit"]
    found = screen(logs, features=ONE_HOT * units, rewards=shifted, threshold=3).table[columns]
    assert found.to_numpy() == pytest.approx(10 * screen(logs).table[columns].to_numpy())


def test_forms_of_rewards_and_options_agree(logs):
    other = TABLES["other"]
    rewards = {"a": other.ravel(), "b": lambda s, a: other[s, a], "c": [other.ravel()] * HORIZON}
    plain = screen(logs, rewards=rewards).table
    assert plain["caty_best"].to_numpy() == pytest.approx(plain["caty_best"]["a"])
    gap, unit = plain.loc["a", ["caty_best", "unit"]]
    relative = screen(logs, scale="relative", suboptimality=(0, 0.1)).table
    assert relative["caty_best"]["other"] == pytest.approx(gap / unit - 0.1)
    assert screen(logs, bonus_scale=1).table["caty_best"]["other"] > gap + 0.5


@pytest.mark.parametrize(
    "option",
    [
        {"delta": 0.3},
        {"draws": 200},
        {"seed": 1},
        {"discount": 0.5},
        {"horizon": 2},
        {"behavior": None},
    ],
    ids=lambda option: next(iter(option)),
)
def test_each_option_changes_the_answer(logs, option):
    assert screen(logs, **option).table["upper"]["other"] != screen(logs).table["upper"]["other"]


@pytest.mark.parametrize("option", [{"bonus_scale": 1}, {"delta": 1e-100}, {"seed": 1}])
def test_each_option_of_explore_linear_changes_the_play(option):
    usual = {"features": ONE_HOT, "horizon": HORIZON, "episodes": 30, "bonus_scale": 0.01}
    one, other = (explore_linear(MDP, **usual | extra).actions for extra in ({}, option))
    assert (one != other).any()


def test_an_unexplored_action_leaves_the_verdict_open():
    # Action 1 is never played at the start. For all that is known, it leads to the best state, 2.
    stay, go = ([0, 0, 0], [0, 0, 0]), ([2, 2, 2], [0, 0, 0])
    episodes = {"expert": [stay] * 200, "behavior": [stay] * 200 + [go]}
    table = screen(episodes, rewards={"r": lambda s, a: 1.0 * (s == 2)}).table
    assert table["verdict"].item() == "undecided"
    assert table["upper"].item() > 1.5


def test_a_constant_feature_still_gives_the_shortfall():
    # Action 1 surely reaches the rewarded state, which a constant feature cannot express.
    good, bad = ([0, 1, 1], [1, 1, 1]), ([0, 0, 0], [0, 0, 0])
    result = screen(
        {"expert": [bad] * 100, "behavior": [good, bad] * 100},
        features=np.ones((2, 2, 6)),
        rewards={"r": lambda s, a: 1.0 * s},
    )
    assert result.table["estimate"].item() == pytest.approx(2, abs=0.1)
    assert "features alone put the shortfall at 0" in result.table["note"].item()


def test_logs_with_different_dynamics_are_flagged():
    # The expert reaches the rewarded state, and the behavior log stays behind under either action.
    behavior = [([0, 0, 0], [action] * 3) for action in (0, 1)] * 100
    result = screen(
        {"expert": [([0, 1, 1], [1, 1, 1])] * 100, "behavior": behavior},
        rewards={"r": lambda s, a: 1.0 * s},
    )
    assert "the two logs have different dynamics" in result.table["note"].item()


def test_endings_stop_the_return():
    leave, stay = ([0], [1], True), ([0, 0, 0], [0, 0, 0])
    table = screen(
        {"expert": [stay] * 300, "behavior": [leave, stay, ([0, 0], [0, 1], True)] * 300},
        rewards={"cost": np.full(6, -1.0)},
    ).table
    assert table.loc["cost", ["lower", "caty_best", "upper"]].tolist() == pytest.approx(
        [2] * 3, abs=0.03
    )


class Vast(gym.Env):
    """So many states that any table over them would not fit. Action 1 leads to the odd ones."""

    observation_space, action_space = gym.spaces.Discrete(10**12), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 2 * int(self.np_random.integers(10**11)) + action, 0.0, False, False, {}


def test_no_table_over_states_is_built():
    shared = {"features": lambda states, actions: np.eye(6)[actions], "horizon": HORIZON}
    behavior = explore_linear(Vast(), episodes=100, **shared)
    table = screen(
        {"expert": [([0, 2, 4], [0, 0, 0])] * 100, "behavior": behavior},
        rewards={"odd": lambda states, actions: states % 2},
        **shared,
    ).table
    assert table["caty_best"].item() == pytest.approx(2, abs=0.03)


@pytest.mark.parametrize("observation", [{"x": 0.5}, (np.zeros(2), 1)])
def test_an_observation_that_is_no_array_is_refused(observation):
    env = gym.wrappers.TransformObservation(Vast(), lambda _: observation, None)
    with pytest.raises(birl.InputError, match="FlattenObservation"):
        explore_linear(env, features=ONE_HOT, horizon=HORIZON, episodes=2)


def test_rflin_reaches_what_uniform_play_does_not():
    mdp, options = birl.envs.double_chain(15).mdp, {"horizon": 8, "episodes": 300, "batch": 5}
    log = birl.explore(mdp, strategy="rflin", bonus_scale=0, **options)
    assert np.isin(log.state, [0, 14]).sum() > 4 * 300 / 64  # uniform play: 1 episode in 64


@pytest.mark.parametrize(
    "options, message",
    [
        ({"expert": [([0, 1], [0, 1])]}, "no episode goes beyond 2 decisions"),
        ({"expert": [([0], [0, 1, 1])]}, "a state for each action"),
        ({"expert": [([0, 1, 1], [0, 1, 2])]}, "plays action 2"),
        ({"expert": [([0, 1, 1], [0, 1, -1])]}, "must be numbered"),
        ({"expert": [([0, 1, 3], [0, 1, 1])]}, "states must be numbered 0 to 2"),
        ({"expert": [(np.zeros((3, 2)), [0, 1, 1])]}, r"states have shape \(2,\)"),
        ({"expert": []}, "no episodes"),
        ({"expert": "log.csv"}, "from read_log"),
        ({"horizon": 4}, "explored with horizon=3"),
        ({"horizon": None}, "Say how far ahead"),
        ({"horizon": None, "discount": 1}, "needs horizon="),
        ({"horizon": None, "discount": 0.5, "bonus_scale": 1}, "needs horizon="),
        ({"actions": 3}, r"shape \(states, 3, features\)"),
        ({"legal": "action == 0"}, "row .*legal forbids its action"),
        ({"legal": "2*state"}, "true or false"),
        ({"legal": np.ones((3, 2))}, "legal must be a formula"),
        ({"features": ["stat"]}, "Did you mean 'state'"),
        ({"features": []}, "features must be"),
        ({"rewards": {"r": "state*next_state"}}, "write it as a sum"),
        ({"rewards": {"r": "1/next_state"}}, "not finite at some outcome"),
        ({"rewards": {"r": lambda frame: frame.state}}, "must take an array of each"),
        ({"rewards": ["state"]}, "rewards must map"),
        ({"rewards": {"short": [1, 2]}}, "'short' must be 6 finite weights"),
        ({"rewards": {"one": lambda s, a: 1.0}}, "a number for each pair"),
        ({"features": lambda s, a: np.full((len(s), 2), np.nan)}, "not finite for action 0"),
    ],
)
def test_refusals(logs, options, message):
    with pytest.raises(birl.InputError, match=message):
        screen(logs, **options)


def test_the_hard_instance_hides_the_feasible_set_and_not_c():
    guess, table = hard_instance.main(states=100_000, episodes=100, draws=100)
    assert guess != "θ = 0"
    assert abs(table["caty_best"] - table["true"]).max() < 1e-4
    assert (table["lower"] <= table["true"]).all()
    assert (table["true"] <= table["upper"]).all()


def test_the_continuous_example_matches_quadrature():
    table = continuous_states.main(episodes=150, expert_episodes=100, draws=100).table
    assert table["verdict"].tolist() == ["compatible", "incompatible", "incompatible"]
    # "left bank" is best served by steering left throughout. Each bump is uniform, 0.2 wide.
    centres, spread = continuous_states.CENTRES, np.linspace(-0.1, 0.1, 201)

    def earned(action):
        def mean(positions):
            return continuous_states.features(positions, np.full(201, action)).mean(axis=0)

        moves, first = np.array([mean(c + spread) for c in centres]), mean(0.5 + 2 * spread)
        return sum(first @ np.linalg.matrix_power(moves, h) for h in range(5)) @ (1 - centres)

    assert table["posterior"]["left bank"] == pytest.approx(earned(0) - earned(1), abs=0.15)
