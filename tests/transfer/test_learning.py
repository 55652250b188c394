import numpy as np
import pytest
from transfer.truth import A, S, best_q, model

from bayes_irl import MDP, InputError, envs
from bayes_irl.transfer import FeasibleSet, learn, uniform_samples, value_loss
from bayes_irl.transfer.posterior import row_errors

CHAIN, REWARD = envs.chain()


def on_chain(**options):
    return learn(CHAIN, [0] * 6, CHAIN, **{"discount": 0.9, **options})


@pytest.mark.parametrize(("epsilon", "expected"), [(10, 1.4e5), (1, 2.0e7)])
def test_travel_stops_well_before_uniform_sampling(epsilon, expected):
    travel, uniform = (on_chain(epsilon=epsilon, strategy=name) for name in ("travel", "uniform"))
    least = uniform_samples(6, 10, epsilon=epsilon, discount=0.9)
    assert least <= uniform.samples <= 1.05 * least
    assert np.ptp(uniform.counts) <= 1
    assert travel.samples == pytest.approx(expected, rel=0.08)
    assert 1.5 * travel.samples < least
    assert travel.history["epsilon"].iloc[-2] > epsilon >= travel.epsilon
    np.testing.assert_array_equal(travel.policy[:, 0], 1)


def test_pruning_saves_samples_once_epsilon_is_small():
    pruned, whole = (on_chain(epsilon=0.05, prune=prune) for prune in (True, False))
    assert pruned.history["pruned"].any()
    assert not whole.history["pruned"].any()
    assert pruned.samples < 0.9 * whole.samples


def test_the_posterior_stops_early_and_covers_the_true_error():
    found = on_chain(epsilon=1, strategy="posterior")
    assert 10 * found.samples < on_chain(epsilon=1).samples
    assert found.epsilon == found.epsilon_posterior <= 1 < found.epsilon_frequentist
    posterior = found.idata.posterior
    assert posterior["error"].shape == (4, 100)
    assert (posterior["error"] <= posterior["worst_error"]).all()
    assert (posterior["worst_error"] <= found.epsilon).mean() == pytest.approx(0.925, abs=0.005)
    assert found.idata.constant_data["epsilon_frequentist"] == found.epsilon_frequentist


def test_a_small_delta_gets_draws_beyond_its_quantile():
    found = on_chain(budget=60, strategy="posterior", delta=0.002, state_only=False)
    drawn = found.idata.posterior["worst_error"]
    assert drawn.size * 0.002 >= 4
    assert (drawn > found.epsilon).mean() <= 0.002


def test_the_posterior_error_is_calibrated_on_random_sources():
    rng, ranks = np.random.default_rng(0), []
    target = model(rng)
    for seed in range(30):
        source = MDP(rng.dirichlet(np.ones(S), (S, A)), target.start)
        options = {"strategy": "uniform", "budget": 6000, "state_only": False, "irl": "random"}
        found = learn(source, [0] * S, target, discount=0.9, seed=seed, **options)
        true, _ = found.feasible.carry(found.reward, FeasibleSet(source, [0] * S, discount=0.9))
        q, estimate = (best_q(target.transitions, r, 0.9) for r in (true, found.reward))
        ranks.append((found.idata.posterior["error"] < abs(q - estimate).max()).mean())
    assert np.mean(ranks) == pytest.approx(0.5, abs=3 / np.sqrt(12 * 30))


def test_a_reward_transfers_across_the_grid_where_cloning_does_not():
    (source, reward), target = envs.gridworld(), envs.gridworld(0).mdp
    found = learn(source, [1, 1, 1, 1, 0, 1, 0, 0, 2], target, discount=0.9, budget=100_000)
    assert value_loss(target, found.policy, reward, discount=0.9) < 0.1
    assert value_loss(target, found.cloned_policy, reward, discount=0.9) > 4.9


def test_the_unseen_share_gives_the_bound_of_clopper_and_pearson():
    moves, values = np.array([[[20, 0]], [[0, 0]]]), np.array([3.0, 1])
    variation, least, most = row_errors(moves, np.eye(2)[:, None], values, 20_000, 0)
    variation = variation[:, 0]
    assert np.quantile(variation[0], 0.9) == pytest.approx(1 - 0.1 ** (1 / 20), rel=0.03)
    assert (variation[1] == 1).all()
    np.testing.assert_allclose([least[0, 0], most[0, 0]], [0 * variation[0], 2 * variation[0]])


def test_pruning_goes_ahead_where_the_assumption_holds_for_another_expert():
    moves = np.eye(S)[[[0, 1]] * S]  # action 0 is optimal just when r(0) ≥ r(1), in both
    source, swapped = (MDP(each, np.eye(S)[0]) for each in (moves, moves[:, ::-1]))
    by_state, by_pair = (
        learn(source, [0] * S, swapped, discount=0.9, epsilon=0.1, state_only=state_only)
        for state_only in (True, False)
    )
    np.testing.assert_array_equal(by_state.policy[:, 1], 1)
    assert by_state.history["pruned"].any()
    assert not by_pair.history["pruned"].any()


@pytest.mark.parametrize("known", [True, False])
def test_without_the_assumption_pruning_must_be_asked_for(known):
    def sure(state, action, size, rng):
        return np.full(size, action)

    source = MDP(np.eye(S)[[[0, 1]] * S], np.eye(S)[0]) if known else sure
    target = model(np.random.default_rng(0))
    options = {"discount": 0.5, "state_only": False, "epsilon": 0.1}
    usual, never = (learn(source, [0] * S, target, prune=p, **options) for p in (True, False))
    assert usual.history.equals(never.history)
    with pytest.warns(UserWarning, match="Assumption 4.1.*epsilon has no guarantee"):
        printed = learn(source, [0] * S, target, prune="always", **options)
    assert printed.history["pruned"].any()


def test_the_target_has_its_own_discount():
    near, far = (
        on_chain(budget=60, strategy="uniform", target_discount=d, state_only=False)
        for d in (0.5, 0.99)
    )
    assert far.epsilon == pytest.approx(50 * near.epsilon)


@pytest.mark.parametrize("strategy", ["uniform", "travel", "posterior"])
def test_a_source_function_is_asked_for_exactly_the_budget(strategy):
    asked = np.zeros((6, 10), int)

    def source(state, action, size, rng):
        asked[state, action] += size
        return rng.choice(6, size, p=CHAIN.transitions[state, action])

    found = learn(source, lambda _: 0, CHAIN, discount=0.9, budget=50_001, strategy=strategy)
    np.testing.assert_array_equal(found.counts, asked)
    assert asked.sum() == found.history["samples"].iloc[-1] == 50_001
    assert abs(found.feasible.transitions - CHAIN.transitions).mean() < 0.02


def test_watching_a_run_does_not_change_it():
    seen, options = [], {"budget": 600, "batch": 180, "irl": "random", "state_only": False}
    watched = on_chain(callback=lambda now: seen.append((now.samples, now.reward)), **options)
    assert [samples for samples, _ in seen] == [60, 240, 420, 600]
    np.testing.assert_array_equal(watched.reward, on_chain(**options).reward)
    assert not np.allclose(watched.reward, on_chain(seed=1, **options).reward)


def test_a_users_function_is_vetted_and_a_degenerate_answer_is_flagged():
    with pytest.warns(UserWarning, match="degenerate"):
        found = on_chain(budget=60, irl=lambda _: np.zeros(6))
    assert found.degenerate
    np.testing.assert_allclose(found.policy, 0.1)
    with pytest.raises(InputError, match="not optimal"):
        on_chain(budget=60, irl=lambda feasible: 1 - feasible.policy)
    with pytest.raises(InputError, match=r"leaves \[0, 1\]"):
        on_chain(budget=60, irl=lambda feasible: 2 * feasible.policy)


@pytest.mark.parametrize("strategy", ["uniform", "travel", "posterior"])
def test_a_myopic_expert_needs_no_dynamics(strategy):
    found = on_chain(discount=0, budget=1000, strategy=strategy, state_only=False)
    assert (found.samples, found.epsilon) == (60, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"budget": None}, "epsilon=, budget= or both"),
        ({"budget": 59}, "at least 60"),
        ({"strategy": "travle"}, "Did you mean 'travel'"),
        ({"irl": "maxgap"}, "Did you mean 'max-gap'"),
        ({"prune": "no"}, "prune"),
        ({"state_only": None}, "state_only"),
        ({"callback": True}, "callback must be a function"),
        ({"expert": CHAIN.simulate(np.eye(10)[[0] * 6], episodes=1, horizon=1)}, "from_log"),
        ({"expert": [np.ones(2)] * 5 + [0]}, "is not an action"),
        ({"epsilon": 0}, "epsilon must be"),
        ({"target": envs.gridworld().mdp}, "same states and actions"),
        ({"target": CHAIN.transitions}, "Give an MDP"),
        ({"target": MDP(CHAIN.transitions, np.eye(6)[0], terminal=[5])}, "episodes that end"),
        ({"source": envs.chain()}, r"the \.mdp of a problem"),
        ({"strategy": "posterior", "delta": 1e-6}, "delta of at least 0.0001"),
        ({"source": lambda state, action, size, rng: ([0] * size, 1.0)}, "from 0 to 5"),
        ({"source": lambda state, action: 0}, r"\(state, action, size, rng\)"),
        ({"source": lambda state, action, size, rng: [6] * size}, "from 0 to 5"),
    ],
)
def test_bad_input_is_named(changes, message):
    given = {"source": CHAIN, "expert": [0] * 6, "target": CHAIN, "discount": 0.9, "budget": 60}
    with pytest.raises(InputError, match=message):
        learn(**given | changes)
