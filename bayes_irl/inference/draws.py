"""The draws: a posterior bootstrap (Newton and Raftery 1994; Fong, Lyddon and Holmes 2019).

Each draw is the maximum of

    Σ_g w_g ℓ_g(x; P) - Σ_j c_j (u_j(x_j) - ε_j)² / 2,

with Dirichlet weights w for the clusters, dynamics P from their posterior, and a standard normal
centre ε for each prior's normal score u. docs/inference-method.md has the method whole.

With few people whose coefficients are normal, the maximum is a poor guide to their spread. NUTS
then samples every person's coefficients, at the mean dynamics, and each draw takes one Newton step
towards its own draw of the dynamics.
"""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from scipy.linalg import block_diag

from bayes_irl._util.arviz_data import CHAINS
from bayes_irl._util.checks import Check, within
from bayes_irl._util.compiled import AnyArray, compiled_quickly, our_modes
from bayes_irl.choice.model import ChoiceModel, Guesses
from bayes_irl.choice.population import Point
from bayes_irl.inference.maximum import Estimate
from bayes_irl.inference.optimize import (
    Basis,
    Points,
    Searched,
    Surface,
    log_posterior,
    search,
    squared,
)
from bayes_irl.inference.problem import ChoiceProblem
from bayes_irl.planning.kernel import Kernel
from bayes_irl.uncertainty.clusters import cluster_weights
from bayes_irl.uncertainty.draws import SeedKey, Stream, draw_key, map_draws
from bayes_irl.uncertainty.mcmc import Tuning, chain_checks, run_nuts

_MOST_STEPS = 150
_TOLERANCE = 0.004  # nats
_MOST_STARTS = 3
_FIRST_RADIUS = 4.0  # standard deviations


class Tilt(NamedTuple):
    """Lets each row of the dynamics lean towards good outcomes, or away: P ∝ P* exp(t V).

    That costs the row's count times KL(P* ‖ P). V is scaled so that the cost is about t² / 2.
    """

    row: Int[np.ndarray, " entry"]
    value: Float[np.ndarray, " entry"]
    visits: Float[np.ndarray, " row"]

    def applied(self, probability: AnyArray, t: Float[Array, " row"]) -> tuple[Array, Array]:
        """The tilted probabilities, and the cost."""

        def by_row(entries: Array) -> Array:
            return jax.ops.segment_sum(entries, self.row, len(t), indices_are_sorted=True)

        centred = self.value - by_row(probability * self.value)[self.row]
        weight = probability * jnp.exp(jnp.minimum(t[self.row] * centred, 50))
        total = by_row(weight)
        return weight / total[self.row], self.visits @ jnp.log(total)


@compiled_quickly
def _arrival(model: ChoiceModel, point: Point) -> Array:
    agent = model.agent
    return agent.task.at(agent.named(model.mixture(point).theta[0])).arrival.mean(axis=(0, 3))


def find_tilt(problem: ChoiceProblem, estimate: Estimate) -> Tilt | None:
    """None unless the dynamics matter, and are independent Dirichlet rows."""
    surface = estimate.surface
    if (
        surface.joint is None
        or (count := problem.environment.fitted.transitions.row_weight) is None
    ):
        return None
    transitions, task = problem.environment.fitted.transitions, problem.agent.task.blank
    (row, outcome, shape), mean = transitions.entries, transitions.rows.mean
    with our_modes():
        table = np.array(_arrival(surface.model, estimate.point))
    table[:, : shape[1]] += surface.guesses.mean(axis=(0, 1, 2, 4))
    shared = task.support * transitions.layout.empty.shared
    table = np.column_stack([table, (table * shared).sum(axis=1) / shared.sum(axis=1)])
    _, state, action = np.unravel_index(row, shape)
    value = table[task.group[action, state], outcome]
    value -= np.bincount(row, mean * value)[row]
    variance = np.bincount(row, mean * value**2)
    value /= np.sqrt(count * np.maximum(variance, 1e-8 * variance.max() + 1e-200))[row]
    extra = 0, surface.joint.transitions.event_shape[0] - len(row)  # type: ignore[union-attr]
    return Tilt(np.pad(row, extra, "edge"), np.pad(value, extra), count)


class Resampling(NamedTuple):
    """What varies from draw to draw, but for the dynamics themselves.

    `top_up` tilts the decisions' weights where the clusters' scores vary less than the model says.
    """

    cluster: Int[np.ndarray, " person"]
    concentration: Float[np.ndarray, " cluster"]
    top_up: Float[np.ndarray, "action moment direction"] | None
    tilt: Tilt | None

    def weights(self, seed: SeedKey, index: Any) -> Float[Array, " person"]:
        return cluster_weights(draw_key(seed, Stream.CLUSTERS, index), self.concentration)[
            self.cluster
        ]

    @property
    def rows(self) -> int:
        return 0 if self.tilt is None else len(self.tilt.visits)


class Draws(NamedTuple):
    """Points of a model. Draw i goes with the dynamics' draw i, tilted by `tilts[i]`."""

    model: ChoiceModel
    points: Points
    tilts: Float[AnyArray, "draw row"]
    statistics: dict[str, np.ndarray]
    checks: list[Check]
    sampler: str


class _Bootstrap(NamedTuple):
    surface: Surface
    resampling: Resampling
    starts: Points
    used: Any  # how many of the starts
    basis: Basis
    jitter: Basis


def _refit(job: _Bootstrap, index: Array) -> Searched:
    (model, kernel, joint, seed, guesses, prior_weight), resampling = job[:2]
    size, tilt, top_up = len(job.basis), resampling.tilt, resampling.top_up
    centre, jitter, noise = jax.random.normal(draw_key(seed, Stream.PARAMETERS, index), (3, size))
    weight = resampling.weights(seed, index)
    if top_up is not None:
        factor = jnp.exp(model.panel.at_entries(top_up @ noise[: top_up.shape[2]]))
        model = replace(model, panel=model.panel._replace(counts=model.panel.counts * factor))
    if joint is not None:
        kernel, probability = joint.draw(seed, index)[:2]

    def dynamics(t: Array) -> tuple[Kernel | None, Any]:
        if tilt is None:
            return kernel, 0.0
        tilted, cost = tilt.applied(probability, t * (index % 2))
        return joint.layout.kernel(tilted), cost  # type: ignore[union-attr]

    def from_start(number: Array, best: Searched) -> Searched:
        start = job.starts[number] + job.jitter @ jitter

        def objective(z: Array, guesses: Guesses) -> tuple[Array, Guesses]:
            (moves, cost), point = dynamics(z[size:]), start + job.basis @ z[:size]
            value, guesses = log_posterior(
                model, point, moves, guesses, prior_weight, weight, centre
            )
            return value - cost, guesses

        found = search(objective, len(best.z), guesses, _MOST_STEPS, _TOLERANCE, _FIRST_RADIUS)
        z = found.z.at[:size].set(start + job.basis @ found.z[:size])
        found = found._replace(z=z, gradient=None, carry=None)
        return jax.tree.map(
            lambda new, old: jnp.where(found.value > best.value, new, old), found, best
        )

    none = Searched(jnp.pad(job.starts[0], (0, resampling.rows)), -jnp.inf, None, None, False, 0)
    return jax.lax.fori_loop(0, job.used, from_start, none)


def bootstrap(
    mode: Estimate,
    basis: Basis,
    resampling: Resampling,
    draws: int,
    *,
    rugged: bool,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Draws:
    """On a `rugged` surface, each search starts a random step away from the mode and its rivals."""
    starts = np.vstack([mode.point, mode.rivals if rugged else mode.rivals[:0]])[:_MOST_STARTS]
    full, basis = np.resize(starts, (_MOST_STARTS, len(basis))), squared(basis)
    job = _Bootstrap(mode.surface, resampling, full, np.int64(len(starts)), basis, basis * rugged)
    found = map_draws(_refit, job, range(draws), executor=executor, progress=progress)
    fault = (
        f"The search did not converge in {1 - found.converged.mean():.0%} of the draws, so the "
        "intervals may be wrong. Give the parameters firmer priors, or fix one."
    )
    check = within("draws", found.converged.mean(), 0.9, 1, fault=fault)
    points, tilts = np.hsplit(found.z, [len(basis)])
    statistics = {"converged": found.converged, "objective": found.value, "n_steps": found.trials}
    return Draws(
        mode.surface.model,
        points,
        tilts.astype(np.float32),
        statistics,
        [check],
        "the posterior bootstrap",
    )


def _potential(
    shared: tuple[Surface, Point, Basis], z: Array, kernel: Kernel | None = None
) -> Array:
    surface, centre, basis = shared
    model, point = surface.model, centre + basis @ z
    pooled, _ = model.evaluate(point, kernel or surface.kernel, surface.guesses)
    density = model.panel.weight @ pooled.log_likelihood + model.priors.log_density(point).sum()
    return -jnp.where(jnp.isnan(density), -jnp.inf, density)


def _pull(job: tuple, index: Array) -> Array:
    """The gradient that a draw of the dynamics adds to the log posterior."""
    shared, z = job
    drawn = shared[0].joint.draw(shared[0].seed, index).kernel
    kernels = jax.tree.map(lambda *own: jnp.stack(own), shared[0].kernel, drawn)
    mean, own = jax.lax.map(
        lambda kernel: jax.grad(_potential, 1)(shared, z[index], kernel), kernels
    )
    return jnp.nan_to_num(mean - own)


def nuts(surface: Surface, centre: Point, top: Basis, draws: int, progress: bool | None) -> Draws:
    """`top` whitens the first coordinates. The others are nearly standard normal as they are."""
    basis = block_diag(top, np.eye(len(centre) - len(top)))
    basis[len(top) :] /= surface.model.priors.precision_root(centre)[len(top) :, None]
    with our_modes():
        key = draw_key(surface.seed, Stream.PARAMETERS, 0)
    chains = run_nuts(
        potential=_potential,
        shared=(surface._replace(joint=None), centre, basis),
        key=key,
        draws=draws,
        tuning=Tuning(warmup=150, target_accept=0.9, max_tree_depth=7),
        starts=np.random.default_rng(0).normal(size=(CHAINS, len(centre))) / 4,
        progress=progress,
    )
    latent, statistics = chains.thinned(draws)
    z, every = latent["point"], chains.latent["point"].reshape(-1, len(centre))
    if surface.joint is not None:
        z = z + map_draws(_pull, ((surface, centre, basis), z), range(draws)) @ np.cov(every.T)
    size, points = len(surface.model.agent.names), centre + chains.latent["point"] @ basis.T
    judged = {
        "the parameters": points[..., :size],
        "their spread": abs(points[..., size : len(top)]),
    }
    mend = "give firmer priors, or let fewer parameters vary"
    checks = chain_checks(chains._replace(latent=judged), mend=mend)
    return Draws(
        surface.model, centre + z @ basis.T, np.zeros((draws, 0)), statistics, checks, "NUTS"
    )
