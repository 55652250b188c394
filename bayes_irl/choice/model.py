"""The likelihood of the expert's decisions, as a function of one point.

The *wider* model, which a what-if uses, has two more coordinates at the end. A share
slip = logistic(x₁) of the decisions is made at random, and the noise has the shape λ = tanh(2x₂)/2.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from bayes_irl._util.compiled import AnyArray, our_modes
from bayes_irl.choice.agent import Agent, each
from bayes_irl.choice.noise import matched_to_logit, noise_of
from bayes_irl.choice.panel import Panel
from bayes_irl.choice.population import Nodes, Point, Pooled, Population
from bayes_irl.choice.priors import Priors
from bayes_irl.choice.situations import Situations
from bayes_irl.planning.kernel import Kernel

Guesses = Float[AnyArray, "#node #context 1 state 1"]

_LARGEST_UTILITY = 1e12


class Mixture(NamedTuple):
    """The people that a point describes. `slip` and `shape` are None for logit experts."""

    theta: Float[AnyArray, "*draw node parameter"]
    factor: Float[AnyArray, "*draw node parameter"]
    odds: Float[AnyArray, "*draw feature node"]
    slip: Any = None
    shape: Any = None


def log_prob(
    utilities: Float[Array, "action *batch"], legal: Any, slip: Any = None, shape: Any = None
) -> Float[Array, "action *batch"]:
    """It is 0 where an action is not legal, so that a count of 0 may multiply it."""
    found = jnp.where(legal, noise_of(1.0, shape).log_prob(utilities, legal), 0)
    if slip is None:
        return found
    return jnp.where(legal, jnp.log((1 - slip) * jnp.exp(found) + slip / legal.sum(axis=0)), 0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ChoiceModel:
    """`priors` are over all of a point's coordinates."""

    agent: Agent
    situations: Situations
    panel: Panel
    population: Population
    priors: Priors
    log_odds: Float[AnyArray, ""] | None = None  # of a typical decision, in the wider model alone

    @property
    def wider(self) -> bool:
        return self.log_odds is not None

    def _mixture(self, point: Point, nodes: Nodes) -> Mixture:
        theta = self.priors.take(slice(len(self.agent.names))).value(nodes.y, jnp)
        if not self.wider:
            return Mixture(theta, nodes.factor, nodes.odds)
        shape = matched_to_logit(jnp.tanh(2 * point[-1]) / 2, self.log_odds)
        return Mixture(theta, nodes.factor, nodes.odds, jax.nn.sigmoid(point[-2]), shape)

    def mixture(self, point: Point) -> Mixture:
        return self._mixture(point, self.population.nodes(point))

    @property
    def first_guesses(self) -> np.ndarray:
        with our_modes():
            point = jax.ShapeDtypeStruct(self.priors.low.shape, float)
            nodes = len(jax.eval_shape(lambda own, x: own.planned(x).y, self.population, point))
        return np.repeat(self.agent.first_guess[None], nodes, axis=0)

    def utilities(
        self, point: Point, kernel: Kernel | None, guesses: Guesses
    ) -> tuple[Float[Array, "node action moment"], Guesses]:
        people = self._mixture(point, self.population.planned(point))

        def of_node(own: tuple[Array, Array]) -> tuple[Array, Array]:
            return self.agent.utilities(own[0], kernel, self.situations, own[1], people.shape)

        nodes = people.theta * people.factor, guesses
        found, guesses = each(of_node, nodes, solves=self.agent.solves)
        # Past this size rounding breaks the sum of the probabilities, which a search feeds on.
        top = jnp.where(self.situations.legal, found, -jnp.inf).max(axis=1)
        lost = jnp.isfinite(top) & (abs(top) > _LARGEST_UTILITY)
        return jnp.where(lost[:, None], jnp.nan, found)[..., 0], guesses

    def evaluate(
        self, point: Point, kernel: Kernel | None, guesses: Guesses
    ) -> tuple[Pooled, Guesses]:
        """NaN stands for a reward that is too large, or for a plan that did not converge."""
        utilities, guesses = self.utilities(point, kernel, guesses)
        people = self.mixture(point)
        noisy = partial(log_prob, slip=people.slip, shape=people.shape)
        legal = self.situations.legal[..., 0]
        return self.population.pool(point, utilities, legal, noisy, self.panel), guesses
