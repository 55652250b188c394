"""People who differ. A population turns the likelihood of each *node* into each person's:

    L_n = Σ_k w_nk Π_i π(a_ni | s_ni; θ_k).

Its coordinates follow the parameters' own in a point. `normal` has the continuous populations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from bayes_irl._util.compiled import AnyArray
from bayes_irl.choice.agent import static
from bayes_irl.choice.panel import Panel

Point = Float[AnyArray, " coordinate"]
Utilities = Float[Array, "node action moment"]
LogProb = Callable[[Array, Array], Array]
"""From utilities and what is legal to log-probabilities, which are 0 where an action is not."""


class Nodes(NamedTuple):
    """Kinds of people. A person's log-odds of being each are their features times `odds`."""

    y: Float[AnyArray, "node parameter"]
    factor: Float[AnyArray, "node parameter"]  # on the parameters, once a what-if has changed them
    odds: Float[AnyArray, "feature node"]


class Pooled(NamedTuple):
    """Each person's log-likelihood, and what their decisions say of them."""

    log_likelihood: Float[AnyArray, " person"]
    membership: Float[AnyArray, "person #node"]
    probability: Float[AnyArray, "action chunk entry"]  # under that membership


class Population(Protocol):
    """A pytree."""

    @property
    def features(self) -> Float[np.ndarray, "#person feature"]: ...

    @property
    def size(self) -> int:
        """The number of nodes for each person."""

    def nodes(self, point: Point) -> Nodes:
        """The people whom a prediction mixes over."""

    def planned(self, point: Point) -> Nodes:
        """The nodes whose utilities `pool` needs."""

    def pool(
        self, point: Point, utilities: Utilities, legal: Any, log_prob: LogProb, panel: Panel
    ) -> Pooled: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Types:
    """Latent classes. Each of `count` types has its own values of the `varying` parameters.

    A point holds the first type's parameters, the others' varying ones, and their log-odds against
    the first. With `hidden` above 1, each type is split into that many, which multiply the
    `scaled` parameters by factors with a mean of 1. Their logarithms and log-odds come last.
    """

    features: Float[np.ndarray, "#person feature"]  # the first is 1
    parameters: int = static()
    count: int = static(1)
    varying: tuple[int, ...] = static(())
    hidden: int = static(1)
    scaled: tuple[int, ...] = static(())

    @property
    def size(self) -> int:
        return self.count * self.hidden

    def parts(self, point: Any) -> list[Any]:
        """The first type, the others' values, their log-odds, and the hidden types' two parts."""
        others, hidden = self.count - 1, self.hidden if self.hidden > 1 else 0
        shapes = [
            (self.parameters,),
            (others, len(self.varying)),
            (self.features.shape[1], others),
            (hidden, len(self.scaled)),
            (hidden,),
        ]
        ends = np.cumsum([np.prod(shape) for shape in shapes])
        return [
            point[..., end - np.prod(shape) : end].reshape(*point.shape[:-1], *shape)
            for end, shape in zip(ends, shapes, strict=True)
        ]

    def nodes(self, point: Point) -> Nodes:
        first, others, odds, logs, hidden_odds = self.parts(point)
        y = jnp.tile(first, (self.count, 1)).at[1:, np.array(self.varying, int)].set(others)
        odds = jnp.pad(odds, ((0, 0), (1, 0)))
        if self.hidden == 1:
            return Nodes(y, jnp.ones_like(y), odds)
        own = jnp.exp(logs) / (jax.nn.softmax(hidden_odds) @ jnp.exp(logs))
        factor = jnp.ones((self.hidden, self.parameters)).at[:, np.array(self.scaled, int)].set(own)
        odds = jnp.repeat(odds, self.hidden, axis=1).at[0].add(jnp.tile(hidden_odds, self.count))
        return Nodes(jnp.repeat(y, self.hidden, axis=0), jnp.tile(factor, (self.count, 1)), odds)

    planned = nodes

    def pool(
        self, point: Point, utilities: Utilities, legal: Any, log_prob: LogProb, panel: Panel
    ) -> Pooled:
        log_share = jax.nn.log_softmax(self.features @ self.nodes(point).odds)
        logs = panel.at_entries(log_prob(utilities.swapaxes(0, 1), legal[:, None]))
        joint = log_share + panel.by_person((logs * panel.counts[:, None]).sum(axis=(0, 3)).T)
        total = joint[:, 0] if len(utilities) == 1 else jax.nn.logsumexp(joint, axis=1)
        membership = jnp.exp(joint - total[:, None])
        probability = (jnp.exp(logs) * membership[panel.person].T[..., None]).sum(axis=1)
        return Pooled(total, membership, probability * panel.at_entries(legal))
