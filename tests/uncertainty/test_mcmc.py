"""NUTS on a correlated normal, whose moments and density are known."""

import jax
import numpy as np
import pytest

from bayes_irl.uncertainty.mcmc import Chains, Tuning, chain_checks, run_nuts

COVARIANCE = np.array([[1.0, 9.5], [9.5, 100.0]])
TRACED = []


def potential(shared, point):
    TRACED.append(None)
    centre, precision = shared
    return (point - centre) @ precision @ (point - centre) / 2


def sampled(centre):
    return run_nuts(
        potential=potential,
        shared=(centre, np.linalg.inv(COVARIANCE)),
        key=jax.random.key(0),
        draws=2000,
        tuning=Tuning(warmup=200, dense_mass=True),
        starts=np.zeros((4, 2)),
        inverse_mass=COVARIANCE,
    )


def test_a_potential_is_sampled_with_its_statistics_and_compiled_once():
    sampled(np.zeros(2))
    traced, centre = len(TRACED), np.array([3.0, -20.0])
    chains = sampled(centre)
    assert len(TRACED) == traced
    latent, statistics = chains.thinned(2000)
    standard = np.linalg.solve(np.linalg.cholesky(COVARIANCE), (latent["point"] - centre).T)
    assert standard.mean(axis=1) == pytest.approx([0, 0], abs=0.15)
    assert np.cov(standard) == pytest.approx(np.eye(2), abs=0.2)
    assert statistics["lp"] == pytest.approx(-(standard**2).sum(axis=0) / 2)
    assert (statistics["tree_depth"] == np.ceil(np.log2(statistics["n_steps"] + 1))).all()
    assert all(check.passed for check in chain_checks(chains, mend="wait"))


def test_the_checks_name_the_quantity_whose_chains_disagree():
    good = np.random.default_rng(0).normal(size=(4, 250))
    latent = {"good": good, "bad": good + np.arange(4)[:, None]}
    diverged, r_hat, size = chain_checks(Chains(latent, {"diverging": good > 3}), mend="wait")
    assert (diverged.passed, diverged.value) == (False, (good > 3).sum())
    assert "'bad'" in r_hat.message
    assert "'bad'" in size.message
