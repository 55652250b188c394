"""One pass over the states, where each belongs to one stage, against backward induction."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import shop

import bayes_irl as birl
from bayes_irl.dynamics.model import evidence_for
from bayes_irl.dynamics.rules.factored import factored_transitions
from bayes_irl.planning import planner
from bayes_irl.planning.host import OPTIMAL, WORST, Strategy, log_policy, plan, policy_return
from bayes_irl.planning.noise import noise_at
from bayes_irl.rewards.problem import pose

HORIZON = 4
ROWS = [(0, 0, 0, 1), (0, 1, 2, 0), (0, 2, 1, 1), (1, 0, 1, 0), (1, 1, 1, 0)]
LOG = shop.read(ROWS, ["t", "x"])
RULES = birl.Dynamics(
    {"t": "t + 1", "x": "max(x + 2*action - drop, 0)"},
    shocks={"drop": [0, 1, 2]},
    terminated="next_x > 4",
)
REWARDS = {"a": "x*t - 3*action", "b": "stage*action + next_x*(x > 0) - 9*terminated"}


@pytest.fixture(scope="module")
def problem():
    legal = "action == 0 or x != 3"
    evidence = evidence_for(RULES, LOG, None, legal, HORIZON)
    task = pose(
        REWARDS, evidence.space, evidence.legal, evidence.support, horizon=HORIZON, discount=0.9
    ).task
    return evidence, task, factored_transitions(evidence.pooled, evidence).mean


@pytest.mark.parametrize("temperature", [None, 0.7])
def test_values_are_those_of_backward_induction(problem, temperature):
    evidence, task, kernel = problem
    task, rng = replace(task, noise=noise_at(temperature)), np.random.default_rng(0)
    share, policy = rng.random((2, 1, *evidence.space.shape)) * evidence.legal
    policy /= policy.sum(axis=2, keepdims=True)
    doubted = Strategy(policy, free=rng.random((HORIZON, len(policy[0]))), free_to=WORST)
    decided, plain = evidence.decided(HORIZON), kernel._replace(layers=None)
    assert kernel.layers is not None
    for strategy in (OPTIMAL.sending(share, WORST), doubted.sending(share, -WORST)):
        found, expected = (plan(task, k, strategy, every_stage=True) for k in (kernel, plain))
        assert found[decided] == pytest.approx(expected[decided])
    start = decided[0] / 2
    assert policy_return(task, kernel, policy, start) == pytest.approx(
        start @ plan(task, plain, Strategy(policy))[0]
    )


def test_the_policy_has_one_stage_and_the_gradient_is_the_occupancy(problem):
    evidence, task, kernel = problem
    task = replace(task, pair=task.pair[:1], arrival=task.arrival[:1], noise=noise_at(1.0))
    plain, start = kernel._replace(layers=None), evidence.decided(HORIZON)[0] / 2
    found, expected = (
        log_policy(task, k, plan(task, k, every_stage=True)) for k in (kernel, plain)
    )
    stage, state = evidence.decided(HORIZON).nonzero()
    assert len(found) == 1
    assert found[0, state] == pytest.approx(expected[stage, state])
    with jax.enable_x64(True):
        slope = jax.grad(lambda r: start @ planner.plan(replace(task, pair=r), kernel)[0, :, 0])
        occupancy = planner.occupancy(task, plain, Strategy(np.exp(expected)), start)
        assert (
            pytest.approx(np.asarray(occupancy).sum(axis=0)[..., 0])
            == np.asarray(slope(task.pair.copy()))[0, ..., 0].T
        )


@pytest.mark.parametrize(
    ("rows", "clock", "horizon", "layered"),
    [
        (ROWS, "t + 1", 2, True),
        ([*ROWS, (2, 1, 0, 0)], "t + 1", HORIZON, False),  # one episode begins later
        (ROWS, "min(t + 1, 3)", HORIZON, False),  # t is 3 at the last stage, and after it
        (ROWS, "min(t + 1, 3)", None, False),
    ],
)
def test_a_state_that_can_come_at_two_stages_rules_layers_out(rows, clock, horizon, layered):
    rules = replace(RULES, next=RULES.next | {"t": clock})
    assert evidence_for(rules, shop.read(rows, ["t", "x"]), None, None, horizon).layered == layered


def test_an_ending_by_age_gives_the_values_of_the_horizon(problem):
    rules = replace(RULES, terminated=f"next_x > 4 or next_t == {HORIZON}")
    values = []
    for model, horizon in ((RULES, HORIZON), (rules, None)):
        found = evidence_for(model, LOG, None, None, horizon)
        length = {"horizon": horizon, "discount": 0.9}
        task = pose({"a": REWARDS["a"]}, found.space, found.legal, found.support, **length).task
        kernel = factored_transitions(found.pooled, found).mean
        assert found.layered
        values.append(plan(task, kernel)[0, found.branches.own_stage == 0])
    assert values[0] == pytest.approx(values[1])
