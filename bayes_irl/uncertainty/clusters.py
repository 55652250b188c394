"""Allowing for clusters, by the Bayesian bootstrap (Rubin 1981): each draw weights them afresh."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayes_irl.uncertainty.rows import DirichletRows


def cluster_weights(key: Any, concentration: Float[Any, " cluster"]) -> Float[Array, " cluster"]:
    """Dirichlet weights with a mean of 1. A cluster whose concentration is 0 gets none.

    At a concentration of 1 they are Exp(1) variates over their mean. A lower one spreads them more.
    """
    return DirichletRows(concentration).sample(key) * jnp.count_nonzero(concentration)
