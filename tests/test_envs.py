import gymnasium
import numpy as np
import pytest
from quantecon.markov import DiscreteDP, backward_induction

from bayes_irl import InputError, envs


def solved(problem):
    values = DiscreteDP(problem.reward, problem.mdp.transitions, 0.9).solve("policy_iteration").v
    return values, values[:, None] - problem.reward - 0.9 * problem.mdp.transitions @ values


def test_chain_has_the_reference_values_and_gaps():
    values, gaps = solved(envs.chain())
    np.testing.assert_allclose(values, [3.4940] * 5 + [1.0843], atol=5e-5)
    np.testing.assert_allclose(gaps, np.outer([0.8675] * 5 + [0.0867], [0] + [1] * 9), atol=5e-5)


def test_gridworld_has_the_reference_values():
    expected = [6.4509, 5.9872, 6.4509, 7.4206, 6.7559, 7.4206, 8.6426, 10, 8.6426]
    np.testing.assert_allclose(solved(envs.gridworld())[0], expected, atol=5e-5)


@pytest.mark.parametrize(("obstacle", "best"), [(0, [1]), (0.5, [1]), (0.8, [0, 2])])
def test_the_obstacle_decides_the_way_from_the_centre(obstacle, best):
    gaps = solved(envs.gridworld(obstacle))[1]
    assert np.flatnonzero(gaps[4] < 1e-9).tolist() == best


@pytest.mark.parametrize(("successors", "expected"), [(None, 7), (3, 3), (7, 7)])
def test_random_rows_are_seeded_distributions_of_the_asked_width(successors, expected):
    first, again, other = (envs.random_mdp(7, 2, successors=successors, seed=s) for s in (1, 1, 2))
    assert ((first.mdp.transitions > 0).sum(axis=2) == expected).all()
    np.testing.assert_allclose(first.mdp.transitions.sum(axis=2), 1)
    np.testing.assert_array_equal(first.mdp.transitions, again.mdp.transitions)
    assert not np.allclose(first.reward, other.reward)


def test_double_chain_starts_in_the_middle_and_slips():
    mdp, reward = envs.double_chain(5)
    assert mdp.start[2] == 1
    assert reward[:, 0].tolist() == [0, 0, 0, 0, 1]
    np.testing.assert_allclose(mdp.transitions[2], [[0, 0.9, 0, 0.1, 0], [0, 0.1, 0, 0.9, 0]])


def test_the_river_swimmer_gives_up_when_time_is_short():
    mdp, reward = envs.river_swim()
    policy = envs.optimal_policy(mdp, reward, horizon=12)
    with pytest.warns(UserWarning, match="infinite horizon"):
        _, actions = backward_induction(DiscreteDP(reward, mdp.transitions, 1), 12)
    np.testing.assert_array_equal(policy.argmax(axis=2), actions)
    assert policy[0, 0].tolist() == [0, 1]
    assert policy[-1, 0].tolist() == [1, 0]


def test_the_cliff_walker_takes_the_thirteen_steps_along_the_edge():
    mdp, reward = envs.from_gymnasium(gymnasium.make("CliffWalking-v1"))
    assert reward[36].tolist() == [-1, -100, -1, -1]
    actions = envs.optimal_policy(mdp, reward, discount=0.99).argmax(axis=1)
    assert actions[[36, *range(24, 36)]].tolist() == [0] + [1] * 11 + [2]


def test_bad_arguments_are_refused():
    mdp, reward = envs.chain()
    with pytest.raises(InputError, match="Say how far ahead"):
        envs.optimal_policy(mdp, reward)
    with pytest.raises(InputError, match=r"\(6, 10\)"):
        envs.optimal_policy(mdp, reward.T, discount=0.9)
    with pytest.raises(InputError, match="successors"):
        envs.random_mdp(3, 2, successors=4)
    for mistake in ((envs.chain(), reward), (mdp, "stat"), (mdp, {"a": "state"}), (mdp, [[0], []])):
        with pytest.raises(InputError):
            envs.optimal_policy(*mistake, discount=0.9)
    with pytest.raises(InputError, match="limit of 100,000"):
        envs.optimal_policy(mdp, reward, horizon=1e7)
    for make in (lambda: envs.random_mdp(10**6, 9), lambda: envs.river_swim(10**7)):
        with pytest.raises(InputError, match="GB of memory"):
            make()


def test_the_optimal_policy_takes_a_formula():
    mdp, _ = envs.river_swim()
    for reward, action in (("state == 0", 0), ("state == 5", 1), ("-next_state", 0)):
        assert envs.optimal_policy(mdp, reward, horizon=12)[0, 2, action] == 1


def test_a_wrapper_that_transforms_rewards_is_followed():
    env = gymnasium.wrappers.ClipReward(gymnasium.make("CliffWalking-v1"), -5, 0)
    env = gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)
    assert envs.from_gymnasium(env).reward[36].tolist() == [-2, -10, -2, -2]


def altered(**changes):
    env = gymnasium.make("FrozenLake-v1").unwrapped
    vars(env).update(changes)
    return env


class Windy(type(altered())):
    def step(self, action):
        return super().step(0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: gymnasium.wrappers.StickyAction(altered(), 0.25), "wrapper StickyAction"),
        (lambda: gymnasium.wrappers.FlattenObservation(altered()), "wrapper FlattenObs"),
        (lambda: altered(action_space=gymnasium.spaces.Discrete(4, start=1)), "start=1"),
        (lambda: altered(P={1: {0: [(1, 1, 0, False)]}}), "numbered from 0"),
        (lambda: altered(P=[[[(0.5, 0, 0, False)]]], initial_state_distrib=[1]), "sum is 0.5"),
        (Windy, "replaces the step"),
        (lambda: "FrozenLake-v1", "gymnasium.make"),
    ],
)
def test_a_task_that_may_not_follow_its_table_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        envs.from_gymnasium(make())
