"""A prior's table of normal scores, against SciPy's distributions."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

from bayes_irl._util.compiled import our_modes
from bayes_irl._util.errors import InputError
from bayes_irl.choice.priors import read_prior


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("Gamma(2, 3)", stats.gamma(2, scale=1 / 3)),
        ("Beta(0.5, 8)", stats.beta(0.5, 8)),
        ("StudentT(3, 2019, 0.01)", stats.t(3, 2019, 0.01)),
        ("Uniform(-5, -2)", stats.uniform(-5, 3)),
        ("TruncatedNormal(1, 2, high=0)", stats.truncnorm(-np.inf, -0.5, 1, 2)),
    ],
)
def test_the_scores_are_those_of_the_distribution(text, truth):
    table = read_prior(text, "x").table
    for level in (0.001, 0.05, 0.5, 0.8, 0.999):
        with our_modes():
            score = table.score(table.coordinate(truth.ppf([level]))).item()
        assert score == pytest.approx(stats.norm.ppf(level), abs=0.02)


def test_a_distribution_that_was_never_validated_is_refused():
    with pytest.raises(InputError, match="no finite, positive spread"):
        read_prior(dist.Normal(0.0, -1.0, validate_args=False), "x")
