"""`explore`, and Algorithm 2 on its logs. Most tests share one shape, so little is compiled."""

import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import bayes_irl as birl
from bayes_irl.dynamics.known import arrays_of
from bayes_irl.exploration.collection import Visits
from bayes_irl.exploration.simulators import ModelSimulator
from bayes_irl.linear_mdp.rollouts import Rollouts, join, numbered_log

MOVES = np.array([[[0.8, 0.2], [0.3, 0.7]], [[0.5, 0.5], [0.1, 0.9]]])
TINY = birl.MDP(MOVES, [1, 0])
REWARD = np.array([[0.2, 0.0], [1.0, 0.6]])
REWARDS = {"true": REWARD, "flipped": 1 - REWARD}
OPTIMAL = np.array([0.7 * 1 + 0.3 * 0.2, 0.8 + 0.8 * 1 + 0.2 * 0.4])  # actions 1 and 0 first
TRUE_C = np.array([0, OPTIMAL[1] - (2 - OPTIMAL[0])])
STRATEGIES = ["posterior", "uniform", "rf-express", "bpi-ucbvi", "rflin"]


def explore(env=TINY, **options):
    return birl.explore(env, **{"horizon": 2, "episodes": 200, "rewards": REWARDS} | options)


@pytest.fixture(scope="module")
def expert():
    return TINY.simulate([[[0, 1], [1, 0]], [[1, 0], [1, 0]]], episodes=5000, horizon=2)


class Walk(gym.Env):
    """Steps through `values` whatever is played, and ends at the last. It lists no dynamics."""

    def __init__(self, space=None, values=(0, 1, 1, 1), actions=None, interrupt_at=None):
        self.observation_space = spaces.Discrete(2) if space is None else space
        self.action_space = spaces.Discrete(2) if actions is None else actions
        self.values, self.interrupt_at, self.played = values, interrupt_at, []

    def reset(self, *, seed=None, options=None):
        self.at = 0
        return self.values[0], {}

    def step(self, action):
        if len(self.played) == self.interrupt_at:
            raise KeyboardInterrupt
        self.at += 1
        self.played.append(action)
        return self.values[self.at], 0.0, self.at + 1 == len(self.values), False, {}


@pytest.mark.parametrize("strategy, epsilon", [("rf-express", 3), ("bpi-ucbvi", 0.5)])
def test_published_rules_stop_with_the_error_within_epsilon(strategy, epsilon):
    log = explore(strategy=strategy, episodes=10**7, epsilon=epsilon, batch=10_000)
    assert log.stopped == "rule"
    assert 0.9 * epsilon < log.epsilon <= epsilon  # and no later than it had to
    error = log.estimates.to_numpy() - OPTIMAL
    assert abs(error).max() <= min(epsilon / 2, 0.01 if strategy == "rf-express" else np.inf)
    assert strategy == "rf-express" or (error > 0).all()


@pytest.mark.slow
def test_posterior_stops_with_the_error_within_half_of_epsilon():
    logs = [explore(episodes=10_000, epsilon=0.25, delta=0.1, seed=s, batch=20) for s in range(10)]
    assert {log.stopped for log in logs} == {"rule"}
    assert sum(abs(log.estimates - OPTIMAL).max() <= 0.125 for log in logs) >= 8
    # The true reward's J* has deviation 0.367 / √n, so a 90% interval needs 23 episodes.
    assert 23 <= np.median([len(log.episodes) for log in logs]) <= 100


@pytest.mark.parametrize("rare", [0.5, 0.12])
def test_epsilon_covers_the_error_where_the_start_is_random(rare):
    # Each state keeps to itself, and only state 1 earns. Episodes that all start at 0 look certain.
    mdp = birl.MDP(np.eye(2)[:, None].repeat(2, axis=1), [1 - rare, rare])
    options = {"episodes": 5000, "epsilon": 0.4, "delta": 0.2}
    rewards = {"r": "state", "flipped": "-state"}
    logs = [explore(mdp, rewards=rewards, seed=seed, batch=4, **options) for seed in range(10)]
    assert {log.stopped for log in logs} == {"rule"}
    assert sum(abs(log.estimates["r"] - 2 * rare) > 0.2 for log in logs) <= 3
    assert min(len(log.episodes) for log in logs) >= 12  # 1 - 0.2 ** (1 / n) ≤ 0.1 needs n = 16


def test_posterior_without_rewards_bounds_the_error_of_every_reward():
    log = explore(rewards=None, episodes=10_000, epsilon=1, batch=50)
    assert log.stopped == "rule"
    assert log.estimates.empty
    frame = log.to_frame()
    probability = frame.groupby(["state", "action"])["next_state"].mean().unstack().to_numpy()
    assert 2 * abs(probability - MOVES[..., 1])[0].max() <= 0.5  # the reward ±1 on the second state


def test_posterior_swims_the_river_where_uniform_play_does_not():
    mdp, reward = birl.envs.river_swim(6)
    options = {"horizon": 12, "episodes": 100, "rewards": {"r": reward}}
    far = {s: (explore(mdp, strategy=s, **options).state == 5).sum() for s in STRATEGIES[:2]}
    assert far["posterior"] > max(5 * far["uniform"], 20)  # seeds 0 to 9 give 38 to 84


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_algorithm_2_uses_the_strategys_own_estimate(strategy, expert):
    scaled = {} if strategy in STRATEGIES[:2] else {"bonus_scale": 1e-4}
    log = explore(strategy=strategy, episodes=6000, batch=200, **scaled)
    assert (log.stopped, len(log.episodes)) == ("budget", 6000)
    options = {"threshold": 0.1, "horizon": 2, "behavior": pickle.loads(pickle.dumps(log))}
    table = birl.caty.classify(expert, REWARDS, **options)
    for column in "lowest_optimal_return", "highest_optimal_return":
        assert table[column].to_numpy() == pytest.approx(log.estimates.to_numpy())
    assert table["caty_worst"].to_numpy() == pytest.approx(TRUE_C, abs=0.04)
    assert table["caty_best_ok"].tolist() == [True, False]
    assert ("PAC" in table["note"].iloc[0]) == bool(scaled) == ("PAC" in repr(log))
    lenient = birl.caty.classify(expert, REWARDS, suboptimality=(0.3, 0.5), **options)
    assert lenient["caty_best"].to_numpy() == pytest.approx([0.3, 0], abs=0.04)


def notes(expert, log, rewards, **options):
    table = birl.caty.classify(expert, rewards, threshold=0, horizon=2, behavior=log, **options)
    return ["guarantee does not hold" in note for note in table["note"]]


@pytest.mark.parametrize("strategy", ["posterior", "bpi-ucbvi"])
def test_classify_says_which_rewards_were_not_explored_for(strategy, expert):
    log = explore(strategy=strategy, batch=100)
    formula = "0.2*(state == 0)*(action == 0) + state - 0.4*state*action"
    assert notes(expert, log, {"true": formula, "flipped": REWARD[::-1]}) == [False, True]
    assert notes(expert, log, {"true": 10 * REWARD, "flipped": 1 - REWARD}) == [True, False]


def test_a_reward_free_guarantee_covers_its_range_actions_and_start_alone(expert):
    log = explore(strategy="rf-express", rewards=None, batch=100)
    assert notes(expert, log, {"signed": 2 * REWARD - 1, "wide": 3 * REWARD}) == [False, True]
    assert notes(expert, log, REWARDS, discount=0.5) == [True, True]
    narrow = explore(strategy="rf-express", legal="state == 0 or action == 0", batch=100)
    assert notes(expert, narrow, REWARDS) == [True, True]
    assert notes(expert, narrow, REWARDS, legal="state == 0 or action == 0") == [False, False]
    elsewhere = birl.MDP(MOVES, [0, 1]).simulate(np.eye(2), episodes=50, horizon=2)
    assert notes(elsewhere, log, REWARDS) == [True, True]


@pytest.mark.parametrize(
    "option",
    [
        {"horizon": 1},
        {"discount": 0.5},
        {"behavior": None},
        {"suboptimality": (0.1, 0.2)},
        {"legal": "action == 0 or state == 0"},
        {"objective": "ratio"},
        {"pool": np.True_},
        {"by_stage": np.False_},
        {"split": np.True_},
        {"threshold": -1},
    ],
    ids=lambda option: next(iter(option)),
)
def test_each_option_of_classify_changes_the_answer(expert, option):
    policy = [[0.5, 0.5], [1, 0]]
    behavior = TINY.simulate(policy, episodes=50, horizon=2)
    usual = {"threshold": 0.1, "horizon": 2, "behavior": behavior}
    one, other = (birl.caty.classify(expert, REWARDS, **usual | extra) for extra in ({}, option))
    assert not one.equals(other)


def test_the_split_follows_the_seed_and_not_the_order_of_episodes(expert):
    frame = TINY.simulate(np.full((2, 2), 0.5), episodes=60, horizon=2).to_frame()

    def optimum(frame, seed=0):
        log = birl.read_log(frame, next_state="next_state", terminated=False, **labels)
        options = {"threshold": 0, "horizon": 2, "behavior": log, "split": True, "seed": seed}
        return birl.caty.classify(expert, REWARDS, **options)["highest_optimal_return"].tolist()

    labels = {"states": [0, 1], "actions": [0, 1]}
    assert optimum(frame) == optimum(frame.assign(episode=-frame["episode"])) != optimum(frame, 1)


@pytest.mark.parametrize(
    "usual, option",
    [
        ({}, {"epsilon": 5}),
        ({}, {"delta": 0.3}),
        ({}, {"seed": 1}),
        ({}, {"batch": 7}),
        ({}, {"rewards": None}),
        ({"strategy": "rf-express"}, {"bonus_scale": 1e-6}),
        ({"strategy": "bpi-ucbvi", "bonus_scale": 1e-4}, {"delta": 0.3}),
        ({"strategy": "rflin", "bonus_scale": 1e-2}, {"delta": 0.3}),
        ({"strategy": "rflin"}, {"features": lambda states, actions: np.eye(2)[states]}),
    ],
)
def test_each_option_of_explore_changes_the_answer(usual, option):
    usual = {"episodes": 40, "batch": 10, "delta": 0.2} | usual
    one, other = explore(**usual), explore(**usual | option)
    same = one.to_frame().equals(other.to_frame()) and one.estimates.equals(other.estimates)
    assert not same or one.epsilon != other.epsilon


@pytest.mark.parametrize(
    "usual, option, value",
    [
        ({"strategy": "uniform"}, "epsilon", 1),
        ({"strategy": "uniform"}, "delta", 0.1),
        ({"strategy": "uniform"}, "batch", 5),
        ({"strategy": "caty", "features": np.ones((2, 2, 1))}, "epsilon", 1),
    ],
)
def test_an_option_that_a_strategy_cannot_use_is_said_to_be_unused(usual, option, value):
    assert not explore(episodes=5, **usual).notes
    assert f"{option}= was not used" in repr(explore(episodes=5, **usual, **{option: value}))


def test_an_unfinished_upper_bound_is_flagged_and_algorithm_3_is_at_hand(expert):
    options = {"threshold": 0.1, "horizon": 2, "behavior": explore(strategy="bpi-ucbvi")}
    own = birl.caty.classify(expert, REWARDS, **options)
    assert own["highest_optimal_return"].tolist() == [2, 2]
    assert "far too high" in own["note"].iloc[0]
    offline = birl.caty.classify(expert, REWARDS, online=False, **options)
    assert offline["highest_optimal_return"].to_numpy() == pytest.approx(OPTIMAL, abs=0.15)


@pytest.mark.parametrize("strategy", ["rf-express", "rflin"])
def test_linear_rewards_and_labels_in_another_order(strategy, expert):
    log = explore(strategy=strategy, bonus_scale=0, batch=50)
    frame = expert.to_frame()
    reordered = birl.read_log(
        frame, next_state="next_state", terminated=False, states=[1, 0], actions=[1, 0]
    )
    features = {"low": "(state == 0)*(action == 0)", "high": "state", "both": "state*action"}
    rewards = birl.linear_rewards(features, {"true": [0.2, 1, -0.4]})
    table = birl.caty.classify(reordered, rewards, threshold=0, horizon=2, behavior=log)
    assert table["highest_optimal_return"].item() == pytest.approx(log.estimates["true"])


def test_caty_follows_the_papers_rule():
    # With S = 2 and δ = 0.05, |R| ln(|R| / δ) is 3.0 and then 7.4, against S + ln(1 / δ) = 5.0.
    def chosen(**options):
        return explore(strategy="caty", episodes=4, **options).strategy

    assert chosen(rewards={"true": REWARD}) == "bpi-ucbvi"
    assert chosen() == chosen(rewards=None) == "rf-express"
    assert chosen(features=np.ones((2, 2, 1))) == "rflin"


@pytest.mark.parametrize("table", [True, False])
def test_rollouts_follow_staged_dynamics_and_endings(table):
    moves = np.zeros((2, 3, 2, 3))
    moves[0, ..., :], moves[1, ..., :] = [0.2, 0.5, 0.3], [0.9, 0, 0.1]
    mdp = birl.MDP.by_stage(moves, [0.25, 0.75, 0], terminal=[2])
    policy = np.ones((1, 2, 3), bool) if table else lambda h, s: np.ones((len(s), 2), bool)
    played = join(list(ModelSimulator(mdp, 2, np.random.default_rng(0)).play(policy, 20_000)))
    steps = numbered_log(played, pd.RangeIndex(3), pd.RangeIndex(2))
    assert (steps.terminated == (steps.next_state == 2)).all()
    assert (steps.state != 2).all()
    assert (played.states[:, 0].mean(), steps.action.mean()) == pytest.approx(
        (0.75, 0.5), abs=0.015
    )
    for stage in (0, 1):
        following = steps.next_state[steps.stage == stage]
        assert np.bincount(following) / len(following) == pytest.approx(
            moves[stage, 0, 0], abs=0.015
        )


@given(st.integers(0, 2**32 - 1), st.integers(1, 3))
def test_visits_count_every_transition_as_rows_widen(seed, stages):
    rng, space = np.random.default_rng(seed), arrays_of(birl.envs.random_mdp(20, 1).mdp).space
    visits, expected = Visits(space, 3 if stages == 3 else 1), np.zeros((3, 20, 21))
    for _ in range(3):
        states = rng.integers([2, 20, 20, 20], size=(30, 4))
        visits.add(Rollouts(states, np.zeros((30, 3), int), np.full(30, 3), np.zeros(30, bool)))
        np.add.at(expected, (np.arange(3), states[:, :-1], states[:, 1:]), 1)
    found = np.einsum("hsi,sit->hst", visits.count[:, :, 0], np.eye(21)[visits.outcome[:, 0]])
    assert (found == (expected if stages == 3 else expected.sum(axis=0))).all()


def test_gymnasium_is_played_through_reset_and_step_and_is_seeded():
    def run(seed):
        env = gym.make("FrozenLake-v1", max_episode_steps=6)
        return birl.explore(env, horizon=8, episodes=100, strategy="uniform", seed=seed)

    log, listed = run(0), gym.make("FrozenLake-v1").unwrapped.P
    for row in log.to_frame().itertuples():
        assert (row.next_state, row.terminated) in {o[1::2] for o in listed[row.state][row.action]}
    assert log.stage.max() == 5
    assert "cut off" in repr(log)
    assert log.to_frame().equals(run(0).to_frame())
    assert not log.to_frame().equals(run(1).to_frame())


@pytest.mark.parametrize(
    "space, values, labels",
    [
        (spaces.Discrete(3, start=5), [5, 7], [5, 7]),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), [(1, 2), (0, True)], None),
        (spaces.MultiDiscrete([2, 3]), np.array([[1, 2], [0, 1]]), None),
        (spaces.MultiBinary(2), np.array([[1, 0], [0, 1]]), [(1, 0), (0, 1)]),
        (
            spaces.Dict(x=spaces.Discrete(2), y=spaces.Discrete(3)),
            [{"y": 2, "x": 1}, {"x": 0, "y": 1}],
            None,
        ),
    ],
)
def test_discrete_spaces_keep_their_labels(space, values, labels):
    env = Walk(space, values, actions=space)
    log = explore(env, strategy="uniform", rewards=None, episodes=5)
    assert [log.states[log.state[0]], log.states[log.next_state[0]]] == (labels or [(1, 2), (0, 1)])
    assert all(action in space for action in env.played)
    assert log.terminated.all()


def test_an_ending_earns_its_reward_and_nothing_afterwards():
    rewards = {"r": "-1 + 10*terminated"}
    for strategy in "uniform", "bpi-ucbvi", "rflin":
        scaled = {} if strategy == "uniform" else {"bonus_scale": 0}
        log = explore(Walk(values=(0, 1)), strategy=strategy, rewards=rewards, episodes=9, **scaled)
        assert log.estimates["r"] == pytest.approx(9)


@pytest.mark.parametrize("strategy", ["uniform", "bpi-ucbvi", "rflin"])
def test_an_interrupt_returns_the_finished_episodes(strategy):
    log = explore(Walk(interrupt_at=2 * 13 + 1), strategy=strategy, batch=10)
    assert (log.stopped, len(log.episodes), len(log)) == ("interrupt", 13, 26)
    assert np.isfinite(log.estimates).all()
    with pytest.raises(KeyboardInterrupt):
        explore(Walk(interrupt_at=1), strategy=strategy)


@pytest.mark.parametrize("strategy", STRATEGIES[:-1])
def test_illegal_actions_are_not_played(strategy):
    log = explore(strategy=strategy, legal="state == 0 or action == 0", batch=50)
    assert set(zip(log.state, log.action, strict=True)) == {(0, 0), (0, 1), (1, 0)}


def test_progress_goes_to_standard_error(capsys):
    explore(strategy="uniform", progress=True)
    output = capsys.readouterr()
    assert "200/200" in output.err
    assert not output.out


@pytest.mark.parametrize(
    "options, message",
    [
        ({"strategy": "rf_express"}, "Did you mean 'rf-express'"),
        ({"strategy": "bpi-ucbvi", "rewards": None}, "Pass rewards="),
        ({"strategy": "bpi-ucbvi", "episodes": 1}, "episodes=2 or more"),
        ({"features": np.ones((2, 2, 1))}, "takes no features"),
        ({"strategy": "rflin", "features": np.ones((2, 3, 1))}, r"shape \(states, 2, features\)"),
        ({"strategy": "rflin", "features": np.ones((1, 2, 1))}, "rows for 1 states"),
        ({"strategy": "rflin", "legal": "action == 0"}, "Drop legal="),
        ({"bonus_scale": 0.1}, "has no bonus"),
        ({"epsilon": 0}, "epsilon must be"),
        ({"delta": 0.95}, "a probability of error"),
        ({"strategy": "uniform", "epsilon": 1, "episodes": 10**13}, "GB of memory"),
        ({"strategy": "rflin", "features": ["state"]}, "not as formulas"),
        ({"strategy": "rflin", "features": lambda state: [1]}, "must take an array of each"),
        ({"progress": "no"}, "progress must be True or False"),
        ({"horizon": 10**7}, "100,000"),
        ({"env": "FrozenLake-v1"}, "gymnasium.make"),
        ({"episodes": 10**13}, "GB of memory"),
        ({"env": birl.envs.river_swim()}, r"Pass its \.mdp"),
        ({"env": Walk(spaces.Box(0, 1))}, "explore_linear"),
        ({"env": Walk(actions=spaces.Box(0, 1))}, "actions are not discrete"),
        ({"env": Walk(values=(0, 2)), "strategy": "uniform"}, "the state 2, which is not in"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(birl.InputError, match=message):
        explore(**options)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"horizon": 3}, "explored with horizon=2"),
        ({"discount": 0.9}, "knows no discount"),
        ({"rewards": {"tru": REWARD}}, "Did you mean 'true'"),
        ({"online": True, "pool": True}, "online=True needs"),
        *(({name: "no"}, "True or False") for name in ("pool", "by_stage", "split", "online")),
        ({"seed": "one"}, "seed must be"),
    ],
)
def test_refusals_of_algorithm_2(expert, options, message):
    log = explore(strategy="bpi-ucbvi", episodes=2)
    usual = {"rewards": REWARDS, "threshold": 0, "horizon": 2, "behavior": log}
    with pytest.raises(birl.InputError, match=message):
        birl.caty.classify(expert, **usual | options)
