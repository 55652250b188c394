"""Normal coefficients by person (the mixed logit): y_n = μ + σ z_n, with z_n standard normal.

A point holds μ, with the parameters that do not vary, and then σ, whose sign means nothing.

The integral over z_n is by adaptive quadrature. A *site* is a quadratic that stands for one
person's log-likelihood near their mode. With the normal density it gives a normal approximation
to their posterior, under any μ and σ, and the nodes are placed by that.

Planning at every person's every node would be too dear. So the agent plans at a few *anchors*,
and its utilities in between are a polynomial fitted to those. The number of plans then does not
grow with the people. The polynomial is exact for an agent with a linear reward and no foresight.

Where a parameter that does not vary can make up for one that does, as a slope can for a constant,
each person's likelihood moves with it. So the sites and the anchors *drift* with such parameters.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from scipy import special, stats

from bayes_irl._util.compiled import AnyArray
from bayes_irl.choice.agent import static
from bayes_irl.choice.panel import Panel, step_for
from bayes_irl.choice.population import LogProb, Nodes, Point, Pooled, Utilities
from bayes_irl.choice.priors import Priors
from bayes_irl.uncertainty.clusters import summed

_MOST_STEPS = 30
_MOST_TERMS = 36
_MOST_DEGREE = 6
_REACH = 3.0  # standard deviations; beyond it the polynomial turns into a straight line


class Quadrature(NamedTuple):
    """For a standard normal distribution."""

    nodes: Float[np.ndarray, "node varying"]
    log_weight: Float[np.ndarray, " node"]


def _quasi_normal(axes: int, count: int) -> np.ndarray:
    """Antithetic Sobol points, with exactly the standard normal's mean and covariance."""
    half = stats.qmc.Sobol(axes, seed=0).random_base2(math.ceil(math.log2(count / 2)))
    points = special.ndtri(np.vstack([half, 1 - half]).reshape(2, -1, axes)[:, : count // 2])
    points = points.reshape(-1, axes)
    return points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / len(points))).T


def quadrature(axes: int, most: int, *, inflated: bool = True) -> Quadrature:
    """Gauss-Hermite on one or two axes, and quasi-random on more.

    `inflated` nodes reach further, since a logit's posterior has heavier tails than its site.
    """
    if axes <= 2:
        nodes, weight = np.polynomial.hermite_e.hermegauss(min(int(most ** (1 / axes)), 15))
        at = np.indices((len(nodes),) * axes).reshape(axes, -1).T
        return Quadrature(nodes[at], np.log(weight / weight.sum())[at].sum(axis=1))
    nodes, inflation = _quasi_normal(axes, max(most, 4 * axes)), 1 + inflated / axes
    log_weight = (1 - inflation**2) * (nodes**2).sum(axis=1) / 2
    return Quadrature(inflation * nodes, special.log_softmax(log_weight))


class Sites(NamedTuple):
    """ℓ_n(y) ≈ slope · (y - at) - (y - at)ᵀ information (y - at) / 2, but for a constant.

    `turn` rotates each person's nodes differently, so that their errors do not add up.
    """

    at: Float[AnyArray, "*person varying"]
    slope: Float[AnyArray, "*person varying"]
    information: Float[AnyArray, "*person varying varying"]
    turn: Float[AnyArray, "*person varying varying"]

    def posterior(self, centre: Any, sd: Any, xp: Any = jnp) -> tuple[Any, Any, Any]:
        """The mean of z_n, a root W of its covariance W Wᵀ, and log det W."""
        axes = len(sd)
        precision = xp.eye(axes) + sd[:, None] * self.information * sd
        root, log_det = xp.eye(axes) + xp.zeros_like(precision), 0.0
        for axis in range(axes):  # Gram-Schmidt, since a batch of LAPACK calls can deadlock XLA
            column = root[..., axis]
            moved = (precision * column[..., None, :]).sum(axis=-1)
            products = (moved[..., None] * root).sum(axis=-2)
            square = products[..., axis, None]
            taken = xp.where(np.arange(axes) > axis, products / square, 0)
            taken = xp.where(np.arange(axes) == axis, 1 - square**-0.5, taken)
            root = root - column[..., None] * taken[..., None, :]
            log_det = log_det - xp.log(square) / 2
        pull = sd * (self.slope + (self.information * (self.at - centre)[..., None, :]).sum(-1))
        inner = (root * pull[..., None]).sum(axis=-2)
        return (root * inner[..., None, :]).sum(axis=-1), root, log_det[..., 0]  # type: ignore[index]


class Drift(NamedTuple):
    """How far the best values of the varying coordinates move with the other parameters."""

    links: Priors
    origin: Float[np.ndarray, " parameter"]
    slope: Float[np.ndarray, "varying parameter"]

    def at(self, point: Any, xp: Any = jnp) -> Float[AnyArray, " varying"]:
        return self.slope @ (self.links.value(point[: len(self.origin)], xp) - self.origin)


class Interpolation(NamedTuple):
    """Least squares on the anchors. A row of `factors` lists the axes a term multiplies."""

    centre: Float[np.ndarray, " varying"]
    scale: Float[np.ndarray, " varying"]
    anchors: Float[np.ndarray, "anchor varying"]  # in units of `scale`
    factors: Int[np.ndarray, "term degree"]  # axis 0 stands for a factor of 1
    inverse: Float[np.ndarray, "term anchor"]

    def terms(self, y: Float[AnyArray, "*node varying"], xp: Any = jnp) -> Any:
        u = (y - self.centre) / self.scale
        one = xp.ones_like(u[..., :1])
        if not len(self.factors):
            return xp.concatenate([one, u], axis=-1)
        bent = xp.concatenate([one, xp.tanh(u / _REACH)], axis=-1)
        picks = 1.0 * (self.factors.T[:, None] == xp.arange(bent.shape[-1])[:, None])
        return xp.concatenate([one, u, math.prod(bent @ pick for pick in picks)], axis=-1)


def interpolation(centre: np.ndarray, scale: np.ndarray, straight: bool) -> Interpolation:
    """`straight` says that the utilities are linear in the coordinates."""
    axes = len(centre)
    degrees = range(2, _MOST_DEGREE + 1)
    degree = max((n for n in degrees if math.comb(axes + n, n) <= _MOST_TERMS), default=2)
    every = itertools.combinations_with_replacement(range(axes + 1), degree)
    factors = np.array([own for own in every if np.count_nonzero(own) > 1])
    count = 1 + axes + len(factors)
    if straight:
        anchors, factors = np.eye(axes + 1, axes, -1), factors[:0]
    elif axes == 1:
        anchors = np.linspace(-3.5, 3.5, count + 2)[:, None]
    else:
        anchors = 1.4 * stats.qmc.MultivariateNormalQMC(np.zeros(axes), seed=0).random(1024)
        anchors = anchors[: count + count // 2]
    found = Interpolation(centre, scale, anchors, factors, anchors)
    return found._replace(inverse=np.linalg.pinv(found.terms(centre + scale * anchors, np)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Normal:
    """`rule` places each person's nodes, and `mixed` those that a prediction mixes over.

    `sites` and `between` are as they would be at the origin of the `drift`.
    """

    sites: Sites
    between: Interpolation
    drift: Drift
    rule: Quadrature
    mixed: Quadrature
    parameters: int = static()
    varying: tuple[int, ...] = static()

    @property
    def features(self) -> np.ndarray:
        return np.ones((1, 1))

    @property
    def size(self) -> int:
        return len(self.rule.nodes)

    def moments(self, point: Any) -> tuple[Any, Any]:
        """μ and σ."""
        sds = slice(self.parameters, self.parameters + len(self.varying))
        return point[..., np.array(self.varying)], point[..., sds]

    def _at_origin(self, point: Any, xp: Any = jnp) -> tuple[Any, Any]:
        """μ less the drift, and σ."""
        centre, sd = self.moments(point)
        return centre - self.drift.at(point, xp), sd

    def posterior(self, point: Any, xp: Any = jnp) -> tuple[Any, Any, Any]:
        """Of each person's z, as `Sites.posterior` gives it."""
        return self.sites.posterior(*self._at_origin(point, xp), xp)

    def placed(self, point: Point, values: Any, odds: Any) -> Nodes:
        y = jnp.tile(point[: self.parameters], (len(values), 1))
        return Nodes(y.at[:, np.array(self.varying)].set(values), jnp.ones_like(y), odds)

    def nodes(self, point: Point) -> Nodes:
        centre, sd = self.moments(point)
        return self.placed(point, centre + sd * self.mixed.nodes, self.mixed.log_weight[None])

    def planned(self, point: Point) -> Nodes:
        centre = self.between.centre + self.drift.at(point)
        return self.placed(point, centre + self.between.scale * self.between.anchors, None)

    def coefficients(self, utilities: Any, legal: Any) -> Any:
        """Over (term, action, moment). A level that all actions share is taken off first."""
        level = utilities.sum(axis=1, keepdims=True) / legal.sum(axis=0)
        flat = ((utilities - level) * legal).reshape(len(utilities), -1)
        return (self.between.inverse @ flat).reshape(-1, *legal.shape)

    def _sites_at(
        self, at: np.ndarray, coefficients: np.ndarray, legal: Any, panel: Panel
    ) -> Sites:
        """Each person's score and Fisher information, in NumPy."""
        axes = at.shape[1]
        steps = 1e-5 * self.between.scale * np.eye(axes + 1, axes, -1)
        terms = self.between.terms(at[:, None] + steps, np)[panel.person]
        utilities = np.einsum("tace,cvt->acev", coefficients, terms, optimize=True)
        probability = special.softmax(np.where(legal[..., None], utilities[..., :1], -np.inf), 0)
        scores = (utilities[..., 1:] - utilities[..., :1]) / steps.sum(axis=0)
        scores -= (probability * scores).sum(axis=0)
        expected = scores * probability * panel.counts.sum(axis=0)[..., None]
        information = np.einsum("acev,acew->cvw", expected, scores, optimize=True)
        information = summed(information.reshape(-1, axes**2), panel.person).reshape(-1, axes, axes)
        slope = summed(np.einsum("ace,acev->cv", panel.counts, scores), panel.person)
        return Sites(at, slope, information, self.sites.turn)

    def at_modes(self, point: Point, utilities: np.ndarray, legal: Any, panel: Panel) -> "Normal":
        """With each person's site at their mode, found by damped Fisher scoring."""
        centre, sd = self._at_origin(point, np)
        coefficients = self.coefficients(utilities, legal)[..., panel.moment]
        at = np.tile(centre, (len(panel.weight), 1))
        for _ in range(_MOST_STEPS):
            sites = self._sites_at(at, coefficients, legal[:, panel.moment], panel)
            move = centre + sd * sites.posterior(centre, sd, np)[0] - at
            square = np.einsum("nv,nvw,nw->n", move, sites.information, move)
            length = np.sqrt(square + ((move / self.between.scale) ** 2).sum(axis=1))
            if not length.max() > 0.05:
                break
            at = at + move / np.sqrt(np.maximum(length / 1.5, 1))[:, None]
        return replace(self, sites=sites)

    def pool(
        self, point: Point, utilities: Utilities, legal: Any, log_prob: LogProb, panel: Panel
    ) -> Pooled:
        centre, sd = self._at_origin(point)
        mean, root, log_det = self.sites.posterior(centre, sd)
        nodes, log_weight = self.rule
        z = mean[:, None] + jnp.einsum("nvw,rw->nrv", root @ self.sites.turn, nodes)
        log_weight += log_det[:, None] + ((nodes**2).sum(axis=1) - (z**2).sum(axis=2)) / 2
        coefficients, y = self.coefficients(utilities, legal), centre + sd * z

        def logs(moment: Array, person: Array) -> Float[Array, "action entry node"]:
            own = jnp.einsum(
                "tae,rt->aer", coefficients[..., moment], self.between.terms(y[person])
            )
            return log_prob(own, legal[:, moment, None])

        def summed(chunk: tuple) -> Array:
            return (logs(*chunk[:2]) * chunk[2][..., None]).sum(axis=(0, 1))

        size, chunks = step_for(len(panel.person)), (panel.moment, panel.person)
        counted = (*chunks, panel.counts.swapaxes(0, 1))
        sums = jax.lax.map(jax.checkpoint(summed), counted, batch_size=size)
        total = jax.nn.logsumexp(joint := log_weight + panel.by_person(sums), axis=1)
        weight = jnp.exp(joint - total[:, None])
        mixed = jax.lax.map(
            lambda own: jnp.exp(logs(*own)) @ weight[own[1]], chunks, batch_size=size
        )
        return Pooled(
            total, jnp.ones((len(total), 1)), mixed.swapaxes(0, 1) * panel.at_entries(legal)
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Individuals:
    """The same population with nothing integrated out, for NUTS. Each person is planned for.

    After μ and σ, a point holds an ε_n for each person, with z_n = mean + W ε_n as their site has
    it. The ε are then nearly standard normal, however much or little the log says of a person.
    """

    normal: Normal
    known: bool = static()  # whether predictions are for these very people

    @property
    def features(self) -> np.ndarray:
        return np.eye(len(self.normal.sites.at) if self.known else 1)

    @property
    def size(self) -> int:
        return 1

    def deviations(self, point: Point) -> tuple[Float[Array, "person varying"], Array]:
        """z, and its log density with the Jacobian, less that of standard normal ε."""
        normal = self.normal
        first = normal.parameters + len(normal.varying)
        noise = point[first : first + normal.sites.at.size].reshape(normal.sites.at.shape)
        mean, root, log_det = normal.posterior(point)
        z = mean + (root * noise[:, None]).sum(axis=2)
        return z, log_det + (noise**2 - z**2).sum(axis=1) / 2

    def planned(self, point: Point) -> Nodes:
        (centre, sd), z = self.normal.moments(point), self.deviations(point)[0]
        return self.normal.placed(point, centre + sd * z, -1e9 * (1 - jnp.eye(len(z))))

    def nodes(self, point: Point) -> Nodes:
        return self.planned(point) if self.known else self.normal.nodes(point)

    def pool(
        self, point: Point, utilities: Utilities, legal: Any, log_prob: LogProb, panel: Panel
    ) -> Pooled:
        own = utilities[panel.person[:, None], :, panel.moment]
        logs = log_prob(jnp.moveaxis(own, -1, 0), panel.at_entries(legal))
        total = panel.by_person((logs * panel.counts).sum(axis=(0, 2)))
        total += self.deviations(point)[1] / jnp.maximum(panel.weight, 1e-9)  # it takes no weight
        return Pooled(total, jnp.ones((len(total), 1)), jnp.exp(logs) * panel.at_entries(legal))
