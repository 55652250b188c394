import numpy as np
import pytest
from hypothesis import given
from transfer.truth import A, S, any_policy, best_q, evaluate, is_optimal, model, policies, seeds

from bayes_irl import MDP, InputError, envs
from bayes_irl.transfer import FeasibleSet, is_feasible, q_error_bounds, value_loss

GRID_EXPERT = [1, 1, 1, 1, 0, 1, 0, 0, 2]


@pytest.mark.parametrize("discount", [0.0, 0.9, 0.999])
@given(seed=seeds)
def test_feasibility_agrees_with_enumeration(seed, discount):
    rng = np.random.default_rng(seed)
    mdp, reward = model(rng), rng.integers(-1, 2, (S, A))  # few values, so that ties occur
    every = [*policies(), any_policy(rng)]
    expected = [is_optimal(mdp.transitions, reward, policy, discount) for policy in every]
    assert any(expected)
    assert [is_feasible(mdp, policy, reward, discount=discount) for policy in every] == expected


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_feasibility_does_not_depend_on_the_units(scale):
    mdp, reward = envs.chain()
    assert is_feasible(mdp, [0] * 6, scale * reward, discount=0.9)
    assert not is_feasible(mdp, [0] * 5 + [1], scale * reward, discount=0.9)


def test_nothing_counts_after_an_ending():
    moves = np.eye(S)[[[1, 2], [1, 2], [0, 0]]]  # action 1 ends the process
    mdp, reward = MDP(moves, [1, 0, 0], terminal=[2]), [[-1, -3], [-1, -3], [-50, -90]]
    assert is_feasible(mdp, [1, 1, 1], reward, discount=0.9)
    assert not is_feasible(mdp, [0, 0, 0], reward, discount=0.9)
    feasible = FeasibleSet(mdp, [1, 1, 1], discount=0.9)
    values, gaps = feasible.decompose(reward)
    np.testing.assert_allclose(values, [-3, -3, 0])
    np.testing.assert_allclose(feasible.compose(values, gaps)[:2], reward[:2])
    with pytest.raises(InputError, match="episodes that end"):
        feasible.choose()


@given(seed=seeds)
def test_values_and_gaps_make_a_member_and_come_back(seed):
    rng = np.random.default_rng(seed)
    mdp, policy = model(rng), any_policy(rng)
    feasible = FeasibleSet(mdp, policy, discount=0.9)
    values, gaps = rng.normal(size=S), rng.random((S, A)) * (policy == 0)
    reward = feasible.compose(values, gaps)
    np.testing.assert_allclose(best_q(mdp.transitions, reward, 0.9), values[:, None] - gaps)
    for found, expected in zip(feasible.decompose(reward), (values, gaps), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)


@given(seed=seeds)
def test_every_member_has_values_and_gaps(seed):
    rng = np.random.default_rng(seed)
    mdp, reward = model(rng), rng.normal(size=(S, A))
    feasible = FeasibleSet(mdp, best_q(mdp.transitions, reward, 0.9).argmax(axis=1), discount=0.9)
    np.testing.assert_allclose(feasible.compose(*feasible.decompose(reward)), reward, atol=1e-9)


@given(seed=seeds)
def test_a_member_has_a_counterpart_within_the_bound(seed):
    rng = np.random.default_rng(seed)
    true, other = (FeasibleSet(model(rng), any_policy(rng), discount=0.9) for _ in range(2))
    reward = true.sample(seed=seed)
    moved, bound = true.carry(reward, other)
    assert is_optimal(other.transitions, moved, other.policy, 0.9)
    assert (abs(reward - moved) <= bound + 1e-9).all()
    q = best_q(true.transitions, reward, 0.9)
    mistaken = (q.max(axis=1, keepdims=True) - q) * (true.policy == 0) * (other.policy > 0)
    drift = 0.9 * abs((true.transitions - other.transitions) @ q.max(axis=1))
    np.testing.assert_allclose(bound, mistaken + drift, atol=1e-8)


@given(seed=seeds)
def test_the_q_error_lies_between_its_bounds(seed):
    rng = np.random.default_rng(seed)
    mdp, (reward, estimate) = model(rng), rng.normal(size=(2, S, A))
    error = best_q(mdp.transitions, reward, 0.9) - best_q(mdp.transitions, estimate, 0.9)
    lower, upper = q_error_bounds(mdp, reward, estimate, discount=0.9)
    assert (lower - 1e-8 <= error).all()
    assert (error <= upper + 1e-8).all()
    np.testing.assert_allclose(q_error_bounds(mdp, reward, reward - 1, discount=0.9), 10)


def test_the_nearest_member_splits_the_difference():
    feasible = FeasibleSet(model(np.random.default_rng(0)), [0, 0, 0], discount=0)
    reward = np.array([[0, 1], [0, 0.4], [1, 0]])
    nearest = feasible.nearest(reward)
    assert nearest in feasible
    assert abs(nearest - reward).max() == pytest.approx(0.5)
    np.testing.assert_allclose(feasible.nearest(nearest), nearest)


@pytest.mark.parametrize("state_only", [True, False])
@pytest.mark.parametrize("irl", ["max-gap", "max-ent", "linear", "random"])
def test_every_choice_is_a_member_in_the_unit_box(irl, state_only):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        mdp, reward = model(rng), rng.random((S, 1))
        explained = np.eye(A)[best_q(mdp.transitions, reward, 0.9).argmax(axis=1)]
        policy = any_policy(rng) if seed % 2 else explained
        feasible = FeasibleSet(mdp, policy, discount=0.9)
        chosen = feasible.choose(irl, state_only=state_only, seed=seed)
        assert is_optimal(mdp.transitions, chosen, policy, 0.9)
        assert abs(chosen - 0.5).max() <= 0.5 + 1e-9
        assert not state_only or not np.ptp(chosen, axis=1).any()
        assert seed % 2 or not feasible.is_degenerate(chosen)


def test_the_walk_is_uniform_over_a_half_box():
    moves = np.eye(S)[[[0, 1]] * S]  # always choosing state 0 is optimal when r(0) ≥ r(1)
    feasible = FeasibleSet(MDP(moves, [1, 0, 0]), [0, 0, 0], discount=0.9)
    drawn = [feasible.sample(state_only=True, seed=seed)[:, 0] for seed in range(60)]
    np.testing.assert_allclose(np.mean(drawn, axis=0), [2 / 3, 1 / 3, 1 / 2], atol=0.12)


def test_max_gap_reaches_the_reference_gaps():
    chain = FeasibleSet(envs.chain().mdp, [0] * 6, discount=0.9)
    np.testing.assert_allclose(chain.choose()[:, 0], [1, 1, 1, 1, 1, 0], atol=1e-9)
    assert chain.decompose(chain.choose())[1][:, 1:].min() == pytest.approx(0.086747, abs=1e-6)
    grid = FeasibleSet(envs.gridworld().mdp, GRID_EXPERT, discount=0.9)
    gaps = grid.decompose(grid.choose())[1]
    assert np.delete(np.sort(gaps)[:, 1], 7).min() == pytest.approx(0.2740, abs=5e-5)


@pytest.mark.parametrize(("obstacle", "loss"), [(0, 4.928), (0.2, 3.686), (0.5, 1.542), (0.8, 0)])
def test_cloning_has_the_reference_losses(obstacle, loss):
    target, reward = envs.gridworld(obstacle)
    assert value_loss(target, GRID_EXPERT, reward, discount=0.9) == pytest.approx(loss, abs=1e-3)


@given(seed=seeds)
def test_the_loss_is_the_squared_distance_of_the_values(seed):
    rng = np.random.default_rng(seed)
    mdp, policy, reward = model(rng), any_policy(rng), rng.normal(size=(S, A))
    lost = best_q(mdp.transitions, reward, 0.9).max(axis=1)
    lost -= evaluate(mdp.transitions, reward, policy, 0.9)
    assert value_loss(mdp, policy, reward, discount=0.9) == pytest.approx(lost @ lost, abs=1e-8)


@pytest.mark.parametrize("state_only", [True, False])
def test_the_assumption_holds_for_a_lazier_twin_and_fails_on_the_grid(state_only):
    mdp, _ = envs.gridworld()
    lazy = MDP(0.7 * mdp.transitions + 0.3 * np.eye(9)[:, None], mdp.start)
    source = FeasibleSet(mdp, GRID_EXPERT, discount=0.9 * 0.7 / (1 - 0.9 * 0.3))
    assert source.within(FeasibleSet(lazy, GRID_EXPERT, discount=0.9), state_only=state_only)
    source, straight = FeasibleSet(mdp, GRID_EXPERT, discount=0.9), [1, 1, 1, 1, 1, 1, 0, 0, 2]
    for other in mdp, envs.gridworld(0).mdp:
        assert not source.within(FeasibleSet(other, straight, discount=0.9), state_only=state_only)


@pytest.mark.parametrize(
    ("policy", "reward", "discount", "message"),
    [
        ([0, 2, 0], [0, 0, 0], 0.9, "state 1: 2 is not an action"),
        ([0, 0.5, -1], [0, 0, 0], 0.9, "state 1: 0.5 is not an action"),
        (np.ones((S, A)), [0, 0, 0], 0.9, "the sum is 2"),
        ([0, 0, 0], np.zeros((A, S)), 0.9, r"\(3, 2\)"),
        ([0, 0, 0], [0, np.nan, 0], 0.9, "not finite in state 1"),
        ([0, 0, 0], [0, 0, 0], 1, "below 1"),
    ],
)
def test_bad_input_is_named(policy, reward, discount, message):
    with pytest.raises(InputError, match=message):
        is_feasible(model(np.random.default_rng(0)), policy, reward, discount=discount)
