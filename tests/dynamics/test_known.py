import numpy as np
import pytest
from small import MDP, POLICY, simulated

import bayes_irl as birl


def test_rows_must_sum_to_one_up_to_float32():
    transitions = np.full((3, 2, 3), 1 / 3, np.float32)
    np.testing.assert_allclose(birl.MDP(transitions, [1, 0, 0]).transitions.sum(axis=2), 1, 1e-15)
    transitions[2, 1] = 0.6, 0.5, 0
    with pytest.raises(birl.InputError, match=r"state 2, action 1: the sum is 1\.1"):
        birl.MDP(transitions, [1, 0, 0])


def test_simulated_frequencies_are_the_models():
    log, counts = simulated(40_000), np.zeros((3, 2, 3))
    np.add.at(counts, (log.state, log.action, log.next_state), 1)
    joint = counts / counts.sum(axis=(1, 2), keepdims=True)
    np.testing.assert_allclose(joint, POLICY[..., None] * MDP.transitions, atol=0.01)


def test_dynamics_by_stage():
    """A door is open at stage 0 alone, and the expert tries it at stage 1."""
    shut = np.array([[[1, 0], [1, 0]], [[0, 1], [0, 1]]])
    ajar = np.array([[[1, 0], [0, 1]], [[0, 1], [0, 1]]])
    mdp, late = birl.MDP.by_stage([ajar, shut, shut], [1, 0]), np.eye(2)[[[0, 0], [1, 1], [1, 1]]]
    assert birl.noncompatibility(mdp, late, {"in": "state"}, horizon=3).item() == 2
    assert not mdp.simulate(late, episodes=5, horizon=3).next_state.any()
    with pytest.raises(birl.InputError, match="3 stages"):
        birl.noncompatibility(mdp, late, {"in": "state"}, horizon=4)


def test_ragged_arrays_and_vast_simulations_are_refused():
    with pytest.raises(birl.InputError, match="transitions must be an array"):
        birl.MDP([[[1.0]], [[0.5, 0.5]]], [1])
    with pytest.raises(birl.InputError, match="policy must be an array"):
        MDP.simulate([[1], [1, 0]], episodes=1, horizon=1)
    with pytest.raises(birl.InputError, match="GB of memory"):
        MDP.simulate(POLICY, episodes=10**7, horizon=10**7)
