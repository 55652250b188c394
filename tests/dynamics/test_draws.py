"""The sampler against NumPyro's own, and simulation-based calibration."""

from dataclasses import replace

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from small import HORIZON, rewards, simulated

import bayes_irl as birl
from bayes_irl.dynamics.evidence import gather
from bayes_irl.dynamics.model import fit_model
from bayes_irl.planning.host import Strategy, plan
from bayes_irl.rewards.problem import pose
from bayes_irl.uncertainty.rows import DirichletRows

FLAT = birl.DirichletModel(1, 1, policy_by_stage=False)
LEVEL = 1e-3


def fitted(log, model=FLAT):
    return fit_model(model, gather(log), horizon=HORIZON, draws=1, seed=0)


def dense_shortfall(transitions, policy, start, reward):
    optimal = expert = np.zeros(transitions.shape[:-2])
    for _ in range(HORIZON):
        optimal = (reward + np.einsum("...sat,...t->...sa", transitions, optimal)).max(axis=-1)
        expert = (policy * (reward + np.einsum("...sat,...t->...sa", transitions, expert))).sum(-1)
    return (start * (optimal - expert)).sum(axis=-1)


def test_draws_of_c_agree_with_numpyros_dense_dirichlet():
    log, moves, choices = simulated(12), np.zeros((3, 2, 3)), np.zeros((3, 2))
    np.add.at(moves, (log.state, log.action, log.next_state), 1)
    np.add.at(choices, (log.state, log.action), 1)
    starts = np.bincount(log.state[log.stage == 0], minlength=3)
    dense = [
        np.array(dist.Dirichlet(alpha).sample(jax.random.key(i), (4000,)))
        for i, alpha in enumerate([moves + 1, choices + 1, starts + 1e-9])
    ]
    result = birl.screen(log, rewards(), horizon=HORIZON, threshold=1, model=FLAT, draws=600)
    for name, reward in rewards().items():
        ours = result.idata.posterior["plain"].sel(reward=name).to_numpy().ravel()
        assert stats.ks_2samp(ours, dense_shortfall(*dense, reward)).pvalue > LEVEL


def ranks_look_uniform(change=lambda posterior: posterior):
    """Truths from the flat prior, a log from each, and the true C's rank among 9 draws."""
    rng, ranks, start = np.random.default_rng(0), [], np.array([1.0, 0, 0])
    for seed in range(150):
        transitions, policy = rng.dirichlet(np.ones(3), (3, 2)), rng.dirichlet(np.ones(2), 3)
        log = birl.MDP(transitions, start).simulate(policy, episodes=8, horizon=HORIZON, seed=seed)
        evidence, posterior, drawn = gather(log), change(fitted(log)), []
        place = evidence.space, evidence.legal, evidence.support
        task = pose(rewards(), *place, horizon=HORIZON, discount=None).task
        for index in range(9):
            draw = posterior.draw(seed, index)
            expert = plan(task, draw.kernel, Strategy(policy=draw.policy))
            drawn.append(draw.start @ (plan(task, draw.kernel) - expert)[0, :, 0])
        ranks.append(
            np.less(drawn, dense_shortfall(transitions, policy, start, rewards()["a"])).sum()
        )
    return stats.chisquare(np.bincount(ranks, minlength=10)).pvalue > LEVEL


def test_simulation_based_calibration():
    assert ranks_look_uniform()


def test_calibration_catches_an_overconfident_posterior():
    def sharpened(posterior):
        transitions, policy = posterior.transitions, posterior.policy
        rows = DirichletRows(5 * transitions.rows.concentration, transitions.rows.row)
        policy = policy._replace(counts=5 * policy.counts, prior=5 * policy.prior)
        return replace(posterior, transitions=replace(transitions, rows=rows), policy=policy)

    assert not ranks_look_uniform(sharpened)


def test_the_learned_prior_keeps_the_rate_of_endings():
    """Rows with few visits and many outcomes lean on "elsewhere", which must not add endings."""
    rng = np.random.default_rng(0)
    transitions = np.zeros((201, 3, 201))
    transitions[:, :, :200], transitions[:, :, 200] = (
        0.8 * rng.dirichlet(np.ones(200), (201, 3)),
        0.2,
    )
    mdp = birl.MDP(transitions, np.append(np.full(200, 1 / 200), 0), terminal=[200])
    log = mdp.simulate(np.full((201, 3), 1 / 3), episodes=1000, horizon=100)
    dynamics = fitted(log, birl.DirichletModel()).transitions
    shared, (row, outcome, _) = dynamics.prior.shared, dynamics.entries
    ends = (outcome == 201) + (outcome == 202) * shared[201] / shared.sum()
    modelled = (dynamics.visits.ravel()[row] * dynamics.rows.mean) @ ends / len(log)
    assert modelled == pytest.approx(log.terminated.mean(), rel=0.05)
