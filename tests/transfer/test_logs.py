import numpy as np
import pandas as pd
import pytest
from transfer.truth import A, S, best_q, model

import bayes_irl as birl
from bayes_irl.transfer import FeasibleSet, from_log
from bayes_irl.transfer.posterior import LoggedExpert

SOURCE, TARGET = (model(np.random.default_rng(seed)) for seed in (3, 4))
REWARD = np.array([[0.0], [1], [0.3]])
EXPERT = np.eye(A)[best_q(SOURCE.transitions, REWARD, 0.9).argmax(axis=1)]
NOISY = 0.8 * EXPERT + 0.1


def simulated(policy, episodes, seed=0):
    return SOURCE.simulate(policy, episodes=episodes, horizon=10, seed=seed)


def true_errors(found):
    """The Q errors of the returned reward and of the true one, against their counterparts."""
    true = FeasibleSet(SOURCE, EXPERT, discount=0.9)
    for reward, here, there in (
        (found.reward, found.feasible, true),
        (REWARD[:, 0], true, found.feasible),
    ):
        pair = reward.reshape(S, -1), here.carry(reward, there)[0]
        yield abs(np.subtract(*(best_q(TARGET.transitions, r, 0.9) for r in pair))).max()


@pytest.mark.filterwarnings("ignore:The reward is degenerate")
@pytest.mark.parametrize(("policy", "episodes"), [(EXPERT, 2000), (NOISY, 1), (NOISY, 2000)])
def test_both_bounds_cover_the_true_errors(policy, episodes):
    for seed in range(4):
        found = from_log(simulated(policy, episodes, seed), TARGET, discount=0.9, state_only=False)
        own, true = true_errors(found)
        assert max(own, true) <= found.epsilon == found.epsilon_posterior
        assert found.epsilon_posterior < found.epsilon_frequentist
        assert own <= found.idata.posterior["error"].max() + 1e-9


def test_a_long_log_of_a_noisy_expert_gives_a_useful_bound():
    found = from_log(simulated(NOISY, 20_000), TARGET, discount=0.9)
    np.testing.assert_array_equal(found.cloned_policy, EXPERT)
    assert found.epsilon < 1
    assert found.reward in found.feasible
    assert "read as slips" in str(found)
    assert "says nothing" not in str(found)


def test_pairs_that_the_expert_never_plays_need_a_behavior_log():
    log = simulated(EXPERT, 100)
    with pytest.warns(UserWarning, match="degenerate.*behavior="):
        alone = from_log(log, TARGET, discount=0.9)
    assert alone.epsilon == pytest.approx(9 / 0.1)  # every step can err by γ / (1 - γ)
    assert "No transition is logged for 3 of the pairs" in str(alone)
    helped = from_log(log, TARGET, discount=0.9, behavior=simulated(np.full((S, A), 0.5), 20_000))
    assert helped.epsilon < 1
    assert not helped.degenerate


def test_known_dynamics_do_not_hide_an_unknown_expert():
    behavior = simulated(np.full((S, A), 0.5), 20_000)
    options = {"discount": 0.9, "behavior": behavior, "state_only": False}
    few, many = (from_log(simulated(NOISY, n), TARGET, **options) for n in (1, 500))
    assert min(few.epsilon_posterior, few.epsilon_frequentist) > 10 > many.epsilon_frequentist
    assert "in doubt" in str(few)


def test_the_line_between_a_choice_and_a_slip():
    decisions = np.array([[5000, 5000, 0], [9000, 1000, 0], [200, 100, 0], [2, 0, 0], [0, 0, 0]])
    expert = LoggedExpert(decisions, 0.5)
    assert expert.optimal.sum(axis=1).tolist() == [2, 1, 2, 1, 3]
    assert LoggedExpert(decisions, 0.05).optimal[1].tolist() == [True, True, False]
    assert expert.doubtful(0.1).any(axis=1).tolist() == [False, False, True, True, True]
    # Action 1 may be optimal in state 3 if Beta(1, 2) ≥ 1/3, which has probability (2/3)².
    share = expert.misjudged(4000, 0).mean(axis=2)[:, 1]
    np.testing.assert_allclose(share, [0, 0, 0.52, 4 / 9, 1], atol=0.03)


def test_labels_follow_the_declared_order():
    log, names = simulated(NOISY, 300), ["low", "mid", "high"]
    frame = log.to_frame().dropna()
    frame = frame.assign(
        state=np.take(names, frame["state"]),
        next_state=np.take(names, frame["next_state"].astype(int)),
        action=np.take(["wait", "go"], frame["action"]),
    )
    columns = {"terminated": False, "next_state": "next_state", "actions": ["wait", "go"]}
    found = from_log(birl.read_log(frame, states=names, **columns), TARGET, discount=0.9)
    plain = from_log(log, TARGET, discount=0.9)
    np.testing.assert_array_equal(found.table, plain.table)
    assert found.table.loc[("mid", "go"), "counts"] == plain.counts[1, 1]
    with pytest.raises(birl.InputError, match=r"read_log\(states="):
        from_log(birl.read_log(frame, **columns), TARGET, discount=0.9)


@pytest.mark.parametrize("option", [{"weight": "w"}, {"covariates": ["w"]}])
def test_weights_and_covariates_are_refused(option):
    frame = simulated(NOISY, 20).to_frame().assign(w=lambda f: 1 + f["episode"] % 2)
    log = birl.read_log(frame, next_state="next_state", terminated=False, **option)
    for expert, behavior in (log, None), (simulated(NOISY, 20), log):
        with pytest.raises(birl.InputError, match=f"{next(iter(option))}= out"):
            from_log(expert, TARGET, behavior=behavior, discount=0.9)


def test_an_ending_is_a_state_that_is_never_left():
    rows = [(0, 0, 0), (0, 0, 0), (0, 0, 1), (1, 0, 0), (0, 0, 0), (0, 1, 2)]
    rows += [(1, 0, 0), (0, 0, 1), (1, 0, 1), (1, 1, 2)]
    frame = pd.DataFrame(rows * 3000, columns=["state", "action", "next"])
    frame["episode"] = (frame["next"] == 2).shift(fill_value=False).cumsum()
    log = birl.read_log(frame, next_state="next", terminated="next == 2")
    found = from_log(log, TARGET, discount=0.9)
    np.testing.assert_array_equal(found.feasible.transitions[2], [[0, 0, 1]] * 2)
    assert found.epsilon < 2
    assert found.reward[2, 0] < found.reward[:2].min()  # the expert avoids it
    with pytest.raises(birl.InputError, match="name it in a next_state="):
        from_log(birl.read_log(frame, terminated="next == 2"), TARGET, discount=0.9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"expert": EXPERT}, "must be a log"),
        ({"target": birl.envs.random_mdp(2, 2).mdp}, "numbered 0 to 1"),
        ({"state_only": "no"}, "state_only"),
        ({"slip_ratio": 0}, "slip_ratio must be"),
        ({"discount": 1}, "below 1"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(birl.InputError, match=message):
        from_log(**{"expert": simulated(NOISY, 5), "target": TARGET, "discount": 0.9} | changes)
