"""The gamma sampler and the Dirichlet rows, against SciPy's distributions."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from bayes_irl.uncertainty.rows import BLOCK, DirichletRows, erf_inv, log_gamma

LEVEL = 1e-3
ALPHA, ROW = np.array([2, 0.3, 5, 0, 0.02, 0.03]), np.array([0, 0, 0, 0, 4, 4])


def logs_of(alpha, seed=0):
    with jax.enable_x64(True):
        return np.array(
            jax.jit(log_gamma)(jax.random.key(seed), np.full(400 * BLOCK, float(alpha)))
        )


@pytest.mark.parametrize("alpha", [1e-6, 0.01, 0.4, 1, 3.5, 200, 1e9])
def test_gamma_variates_have_the_right_distribution(alpha):
    logs = logs_of(alpha)
    # Where the variate underflows, its distribution function is x^α / Γ(α + 1).
    tiny = np.exp(alpha * np.minimum(logs, -100) - special.gammaln(alpha + 1))
    levels = np.where(logs < -100, tiny, special.gammainc(alpha, np.exp(logs)))
    assert stats.kstest(levels, "uniform").pvalue > LEVEL


def test_the_inverse_error_function_is_scipys_on_every_uniform_that_can_be_drawn():
    x = (2 * (np.arange(2**23) + 0.5) / 2**23 - 1).astype(np.float32)
    np.testing.assert_allclose(jax.jit(erf_inv)(x), special.erfinv(x.astype(float)), rtol=1e-5)


def test_gamma_variates_are_independent_within_and_between_keys():
    one, other = logs_of(2, 0), logs_of(2, 1)
    for pair in ((one, other), (one, np.roll(one, 1)), (one, np.roll(one, BLOCK))):
        assert stats.pearsonr(*pair).pvalue > LEVEL


def test_ragged_rows_have_beta_marginals_and_the_dirichlet_density():
    rows, value = DirichletRows(ALPHA, ROW), np.array([0.2, 0.3, 0.5, 0, 0.4, 0.6])
    with jax.enable_x64(True):
        drawn = np.array(rows.sample(jax.random.key(0), (2000,)))
        density = sum(stats.dirichlet.logpdf(value[i], ALPHA[i]) for i in (slice(3), slice(4, 6)))
        assert float(rows.log_prob(value)) == pytest.approx(density)
        inside = rows.support(np.array([value, drawn[0], 2 * value, np.roll(value, 1)]))
    assert inside.tolist() == [True, True, False, False]
    assert not drawn[:, 3].any()
    for entry, total in {0: 7.3, 1: 7.3, 2: 7.3, 4: 0.05}.items():
        marginal = stats.beta(ALPHA[entry], total - ALPHA[entry])
        below = (drawn[:, entry, None] < marginal.ppf([0.1, 0.3, 0.5])).mean(axis=0)
        np.testing.assert_allclose(below, [0.1, 0.3, 0.5], atol=0.04)


def test_whole_numbers_as_concentrations_give_the_same_draws():
    counts, row = np.array([32, 3, 59, 1, 1]), np.array([0, 0, 0, 1, 1])
    whole, real = (DirichletRows(a, row).padded() for a in (counts, 1.0 * counts))
    np.testing.assert_allclose(whole.sample(jax.random.key(0)), real.sample(jax.random.key(0)))
