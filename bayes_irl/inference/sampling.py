"""Draws from the NumPyro model, at the mean dynamics.

Around its mode the log posterior is near a quadratic, -xᵀ(B + D)x / 2 + bᵀx, where the diagonal D
holds 1 / sd² for the groups' deviations. With B + D = LLᵀ, the sampler moves in z = (w, log sd):

    x = L⁻ᵀ (L⁻¹ b + w).

Whatever the units, the correlations and the spread between groups, w is then nearly standard
normal. So an independence Metropolis sampler with a fitted Student-t proposal usually mixes well,
and needs no gradient. Where it does not, NUTS runs in the same coordinates. Both are exact.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float, Int
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from scipy.special import softmax
from tqdm.auto import tqdm

from bayes_irl._util.arviz_data import CHAINS
from bayes_irl._util.compiled import AnyArray, compiled
from bayes_irl._util.threads import in_threads
from bayes_irl.dynamics.joint import Fitted
from bayes_irl.inference.likelihood import Likelihood
from bayes_irl.inference.priors import Priors, sample_parameters, sites_at
from bayes_irl.inference.surface import Local, Point, Square, Surface, climb

Standard = Float[np.ndarray, "draw coordinate"]

BATCH = 2
_FREEDOM = 10.0  # of the proposal
_PILOT = 200
_MOST_PILOTS = 6
_GOOD_SHARE = 0.6  # of the proposals that count as independent draws; then the pilots stop
_LEAST_SHARE = 0.08  # below it, NUTS is quicker
_WARMUP = 300
_DEAR = 50_000  # entries of the dynamics


def soft_optimal_expert(priors: Priors, likelihood: Likelihood) -> None:
    """The NumPyro model: the parameters, a plan for each group, and the logged decisions."""
    theta = sample_parameters(priors)
    chosen = numpyro.deterministic("log probabilities", likelihood.log_probabilities(theta[1:]))
    numpyro.factor(
        "the decisions", jnp.nan_to_num(jnp.vdot(likelihood.rows.counts, chosen), nan=-jnp.inf)
    )


class Quadratic(NamedTuple):
    """B and b."""

    precision: Square
    linear: Point

    def root(self, log_sd: Any, priors: Priors, xp: Any = jnp) -> Any:
        """L, in JAX or in NumPy."""
        deviations = xp.pad(xp.tile(xp.exp(-2 * log_sd), priors.groups), (len(priors.names), 0))
        return xp.linalg.cholesky(self.precision + xp.diag(deviations))


def quadratic_at(here: Local, priors: Priors) -> Quadratic:
    shared = np.arange(len(here.point)) < len(priors.names)
    precision = here.information + np.diag(here.curvature * shared)
    return Quadratic(precision, here.precision @ here.point + here.gradient)


def find_mode(surface: Surface, start: Point) -> tuple[Surface, Local]:
    """The mode, with the spread between groups set by rounds of EM on the quadratic."""
    here, count = climb(surface, start, tolerance=1e-7), len(surface.priors.names)
    for _ in range(3 if surface.priors.vary else 0):
        (precision, linear), variance = (
            quadratic_at(here, surface.priors),
            np.exp(2 * surface.log_sd),
        )
        for _ in range(4):
            deviations = np.pad(np.tile(1 / variance, surface.priors.groups), (count, 0))
            covariance = np.linalg.inv(precision + np.diag(deviations))
            square = (covariance @ linear) ** 2 + covariance.diagonal()
            variance = square[count:].reshape(surface.priors.groups, -1).mean(axis=0)
        surface = replace(surface, log_sd=np.log(variance) / 2)
        here = climb(surface, here.point, tolerance=1e-7)
    return surface, here


class Evaluated(NamedTuple):
    """The model at some z. `density` is the log posterior's, up to a constant."""

    density: Float[AnyArray, " *draw"]
    point: Float[AnyArray, "*draw point"]
    theta: Float[AnyArray, "*draw 1+group parameter"]
    log_probability: Float[AnyArray, "*draw group row action"]


def _model_at(priors: Priors, likelihood: Likelihood, quadratic: Quadratic, z: Array) -> Evaluated:
    w, log_sd = jnp.split(z, [len(quadratic.linear)])
    factor = quadratic.root(log_sd, priors)
    solve = partial(solve_triangular, factor, lower=True)
    point = solve(solve(quadratic.linear) + w, trans=1)
    sites, log_jacobian = sites_at(priors, point, log_sd)
    value, trace = log_density(soft_optimal_expert, (priors, likelihood), {}, sites)
    value += log_jacobian - jnp.log(factor.diagonal()).sum()
    found = (trace[site]["value"] for site in ("all parameters", "log probabilities"))
    return Evaluated(jnp.where(value > -1e300, value, -jnp.inf), point, *found)


@compiled
def _evaluate(priors: Priors, likelihood: Likelihood, quadratic: Quadratic, z: Array) -> Evaluated:
    return jax.lax.map(partial(_model_at, priors, likelihood, quadratic), z)


def evaluate(surface: Surface, quadratic: Quadratic, z: Standard) -> Evaluated:
    """The model at `BATCH` points."""
    with jax.enable_x64(True):
        found = _evaluate(surface.priors, surface.likelihood, quadratic, z)
        return Evaluated(*map(np.asarray, found))


def mapper(surface: Surface) -> Any:
    """Plans with a horizon share the cores. The others solve linear systems, one at a time."""
    return map if surface.likelihood.chooser.task.blank.horizon is None else in_threads


def model_of(batch: int, fitted: Fitted) -> int:
    """The draw of the dynamics for a batch. Where plans are dear, two batches share one."""
    return batch - batch % 2 if len(fitted.transitions.entries.row) > _DEAR else batch


def _densities(
    surface: Surface, quadratic: Quadratic, z: Standard, bar: tqdm
) -> Float[np.ndarray, " draw"]:
    found = []
    batches = z.reshape(-1, BATCH, z.shape[1])
    for own in mapper(surface)(partial(evaluate, surface, quadratic), batches):
        found.append(own.density.copy())
        bar.update(BATCH)
    return np.concatenate(found)


def _metropolis(log_weight: Float[np.ndarray, " step"], rng: Any) -> Int[np.ndarray, " step"]:
    """The states of an independence sampler that starts at the first proposal."""
    state, states = 0, []
    for step, slack in enumerate(rng.exponential(size=len(log_weight))):
        state = step if log_weight[step] + slack > log_weight[state] else state
        states.append(state)
    return np.array(states)


class Pool(NamedTuple):
    """Draws in the order of their chains. Only NUTS has any that diverge."""

    z: Standard
    sampler: str
    diverging: np.ndarray


class _Proposal(NamedTuple):
    centre: Float[np.ndarray, " coordinate"]
    covariance: Float[np.ndarray, "coordinate coordinate"]

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Standard, np.ndarray]:
        """Draws, and their log density up to a constant."""
        size = len(self.centre)
        t = rng.normal(size=(count, size)) / np.sqrt(rng.chisquare(_FREEDOM, (count, 1)) / _FREEDOM)
        density = -(_FREEDOM + size) / 2 * np.log1p((t**2).sum(axis=1) / _FREEDOM)
        return self.centre + t @ np.linalg.cholesky(self.covariance).T, density

    def refitted(self, z: Standard, log_weight: np.ndarray) -> "_Proposal":
        """Matched to the weighted draws. Weights too uneven to give moments are tempered."""
        size, power = len(self.centre), 1.0
        while _share(power * log_weight) < 0.1 and power > 1e-6:
            power *= 0.7
        weight = softmax(power * log_weight)
        centre, effective = weight @ z, 1 / (weight @ weight)
        spread = (z - centre).T @ (weight[:, None] * (z - centre))
        kept = size / (size + effective)
        return _Proposal(centre, (1 - kept) * spread + kept * self.covariance)


def _share(log_weight: np.ndarray) -> float:
    """The effective number of weighted draws, as a share of them all."""
    weight = softmax(log_weight)
    return float(1 / (weight @ weight) / len(weight))


def sample(
    surface: Surface, quadratic: Quadratic, draws: int, rng: np.random.Generator, bar: tqdm
) -> Pool:
    surface, size = surface.on_device(), len(quadratic.linear)
    centre = np.pad(surface.log_sd, (size, 0))
    proposal = _Proposal(centre, np.eye(len(centre)))

    def weighed(count: int) -> tuple[Standard, np.ndarray]:
        z, proposed = proposal.draw(count, rng)
        bar.total += count
        density = _densities(surface, quadratic, z, bar)
        return z, np.maximum(density - proposed, -1e300)

    for _ in range(_MOST_PILOTS):
        z, log_weight = weighed(max(_PILOT, 40 * len(centre)))
        if (share := _share(log_weight)) > _GOOD_SHARE:
            break
        proposal = proposal.refitted(z, log_weight)
    if share > _LEAST_SHARE:
        thinning = int(np.ceil(2 / share))
        z, log_weight = weighed(draws * thinning)
        if _share(log_weight) * thinning > 0.5:
            first = rng.choice(len(z), p=softmax(log_weight))
            order = np.roll(np.arange(len(z)), -first)
            kept = order[_metropolis(log_weight[order], rng)[thinning - 1 :: thinning]]
            return Pool(z[kept], "Metropolis", np.zeros(draws, bool))
    starts = z[rng.choice(len(z), CHAINS, p=softmax(log_weight))]
    return _by_nuts(surface, quadratic, proposal, starts, draws, rng, bar)


@compiled
def _nuts(model: tuple, covariance: Array, start: Array, seed: Array, *, length: int) -> tuple:
    kernel = NUTS(
        potential_fn=lambda z: -_model_at(*model, z).density,  # type: ignore[call-arg]
        inverse_mass_matrix=covariance,
        dense_mass=True,
        target_accept_prob=0.9,
        max_tree_depth=8,
    )
    sampler = MCMC(kernel, num_warmup=_WARMUP, num_samples=length, progress_bar=False)
    sampler.run(jax.random.key(seed), init_params=start)
    return sampler.get_samples(), sampler.get_extra_fields()["diverging"]


def _by_nuts(
    surface: Surface,
    quadratic: Quadratic,
    proposal: _Proposal,
    starts: Standard,
    draws: int,
    rng: np.random.Generator,
    bar: tqdm,
) -> Pool:
    model, length, chains = (surface.priors, surface.likelihood, quadratic), draws // CHAINS, []
    bar.total += CHAINS * (_WARMUP + length)
    bar.set_description("NUTS", refresh=False)
    for start, seed in zip(starts, rng.integers(2**31, size=CHAINS), strict=True):
        with jax.enable_x64(True):
            chain = _nuts(model, proposal.covariance, start, seed, length=length)
            chains.append(jax.device_get(chain))
        bar.update(_WARMUP + length)
    z, diverging = map(np.concatenate, zip(*chains, strict=True))
    return Pool(z, "NUTS", diverging)
