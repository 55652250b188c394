import jax
import numpy as np
import pytest
from scipy import stats

from bayes_irl.dynamics.dirichlet import folds
from bayes_irl.dynamics.dirichlet.folds import CensoredRows, Censoring
from bayes_irl.uncertainty.rows import DirichletRows

ALPHA, ROW = np.array([2.0, 3.0, 4.0, 1.0, 1.0]), np.array([0, 0, 0, 1, 1])
CENSORING = Censoring(np.array([True, True, False, True, False]), np.array([6, 0]))


def test_censored_visits_inform_the_ending_and_not_where_it_goes_on_to():
    rows = CensoredRows(DirichletRows(ALPHA, ROW), CENSORING)
    with jax.enable_x64(True):
        drawn = np.asarray(rows.sample(jax.random.key(0), (2000,)))
        density = float(rows.log_prob(np.array([0.3, 0.5, 0.2, 0.5, 0.5])))
    ending, within = stats.beta(4, 11), stats.beta(2, 3)
    assert stats.kstest(drawn[:, 2], ending.cdf).pvalue > 1e-3
    assert stats.kstest(drawn[:, 0] / (1 - drawn[:, 2]), within.cdf).pvalue > 1e-3
    assert stats.kstest(drawn[:, 3], "uniform").pvalue > 1e-3
    assert rows.mean == pytest.approx(drawn.mean(axis=0), abs=0.02)
    assert density == pytest.approx(np.log(ending.pdf(0.2) * within.pdf(0.3 / 0.8) / 0.8))


def test_the_folds_hold_each_visit_out_once():
    count, rng = np.array([9, 2, 5, 1, 0]), np.random.default_rng(0)
    planned, moved = np.swapaxes(list(folds.fold_means(ALPHA, count, ROW, rng)), 0, 1)
    held = planned + (moved - planned) / folds.STEP
    assert held.mean(axis=0) == pytest.approx([9 / 16, 2 / 16, 5 / 16, 1, 0])
    assert planned[:, :3] * 21 + held[:, :3] * 4 == pytest.approx(np.tile([11, 5, 9], (4, 1)))
    assert planned[:, 3:] == pytest.approx(0.5)
