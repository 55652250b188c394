"""The policy's settings beside dynamics that the user gives."""

import numpy as np
import numpyro
import pytest

import bayes_irl as birl

# Working stays in state 0, and quitting ends in state 1. The expert quits on the last step.
JOB = birl.MDP([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [1, 0], terminal=[1])
QUITS_LAST = np.eye(2)[[0] * 9 + [1]][:, None].repeat(2, axis=1)
LOG = JOB.simulate(QUITS_LAST, episodes=200, horizon=10)


def job(data):
    numpyro.deterministic("transitions", JOB.transitions)


@pytest.mark.parametrize("dynamics", [JOB, job], ids=["mdp", "program"])
@pytest.mark.parametrize(("by_stage", "expected"), [(True, 0), (False, 4.18)])
def test_policy_by_stage_beside_given_dynamics(dynamics, by_stage, expected):
    model = birl.DirichletModel(policy_by_stage=by_stage, dynamics=dynamics)
    posterior = birl.fit(LOG, model=model, horizon=10, draws=40)
    policy = posterior.sample()["policy"].mean(["chain", "draw"]).to_numpy()
    found = birl.noncompatibility(JOB, policy, {"r": "1 + 2*action"}, horizon=10)
    assert found["r"] == pytest.approx(expected, abs=0.2)
    with pytest.raises(birl.InputError, match="no Dirichlet row"):
        posterior.transition(0, 0)


def test_settings_that_would_go_unused_are_refused():
    with pytest.raises(birl.InputError, match="Leave those out"):
        birl.DirichletModel(concentration=1, dynamics=JOB)
    with pytest.raises(birl.InputError, match="give horizon"):
        birl.fit(LOG, model=birl.DirichletModel(policy_by_stage=True, dynamics=JOB))

    def own_policy(data):
        numpyro.deterministic("policy", np.full((2, 2), 0.5))

    with pytest.raises(birl.InputError, match="records the policy itself"):
        birl.fit(LOG, model=birl.DirichletModel(policy_concentration=1, dynamics=own_policy))
