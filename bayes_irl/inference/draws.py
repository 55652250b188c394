"""From draws at the mean dynamics to draws that carry all the uncertainty.

**The dynamics.** The target is the cut posterior ∫ p(θ | P, decisions) p(P | transitions) dP, in
which the decisions do not bend the dynamics. Each draw of P gets its own quadratic, under which
the same z lands near that P's own posterior. A few Metropolis steps among the pool's z, weighted
by p(z | P) / p(z | mean P), correct what is left.

**Episodes that differ.** If the score's variance between clusters is J and the information is H,
an estimate has the variance A⁻¹ (J + Λ) A⁻¹, with Λ the prior's curvature and A = H + Λ. The draws
are stretched about their median to match it, in the directions where J exceeds H, and never
shrunk. In each draw J is multiplied by ν / χ²_ν, which gives the Student-t tails of few clusters.
"""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse, stats
from scipy.linalg import solve_triangular
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from bayes_irl.inference.sampling import (
    BATCH,
    Pool,
    Quadratic,
    Standard,
    densities,
    evaluate,
    metropolis,
    quadratic_at,
)
from bayes_irl.inference.surface import Local, Point, Scatter, Square, Surface, climb
from bayes_irl.posterior.joint import Fitted

_STREAM = 100  # apart from the streams of the posterior over the dynamics
_MODELS_A_TASK = 25
_NEAR_ENOUGH = 0.05  # nats short of a draw's mode; the quadratic takes the last step


def generator(seed: int, index: int) -> np.random.Generator:
    return np.random.default_rng([seed, _STREAM, index])


class Widening(NamedTuple):
    """J and H where A is the identity, and the maps between that space and w."""

    variance: Square
    information: Square
    freedom: float
    inward: Square
    outward: Square

    def matrix(self, factor: float) -> Square:
        excess, axes = np.linalg.eigh(factor * self.variance - self.information)
        return self.outward @ (axes * np.sqrt(1 + np.maximum(excess, 0))) @ axes.T @ self.inward

    @property
    def largest(self) -> float:
        """The most that a standard deviation grows, before the allowance for few clusters."""
        return float(np.sqrt(1 + max(np.linalg.eigvalsh(self.variance - self.information)[-1], 0)))

    def factors(self, draws: int, rng: np.random.Generator) -> Float[np.ndarray, " draw"]:
        """Evenly spaced quantiles of ν / χ²_ν, shuffled."""
        level = np.maximum((rng.permutation(draws) + 0.5) / draws, 0.005)
        freedom = max(self.freedom, 1.0)
        return freedom / stats.chi2.ppf(level, freedom)


def widening(mode: Local, hessian: Square, scatter: Scatter) -> Widening:
    factor = np.linalg.cholesky(mode.precision)
    to_w = solve_triangular(factor, np.eye(len(factor)), lower=True)
    bend, axes = np.linalg.eigh(to_w @ (hessian + np.diag(mode.curvature)) @ to_w.T)
    root = np.sqrt(np.where(bend > 0, bend, 1))
    whiten = (axes / root).T @ to_w
    variance, information = (whiten @ each @ whiten.T for each in (scatter.variance, hessian))
    return Widening(variance, information, scatter.freedom, (axes * root).T, axes / root)


@dataclass(frozen=True, eq=False)
class DrawJob:
    """All that a worker needs. Draw i belongs to the dynamics numbered i // BATCH."""

    surface: Surface
    mode: Point
    quadratic: Quadratic
    pool: Pool
    widening: Widening
    factors: Float[np.ndarray, " draw"]
    fitted: Fitted | None  # None if the dynamics are known
    by_episode: sparse.csr_array | None  # None if the episodes' likelihoods would not fit
    seed: int


class ParameterDraws(NamedTuple):
    theta: Float[np.ndarray, "draw 1+group parameter"]
    point: Float[np.ndarray, "draw point"]
    log_sd: Float[np.ndarray, "draw varying"]
    log_likelihood: Float[np.ndarray, "draw #episode"]
    accepted: Float[np.ndarray, " draw"]  # the share of the steps under the draw's dynamics


def _under(
    job: DrawJob, surface: Surface, model: int
) -> tuple[Surface, Quadratic, Standard, float]:
    """One draw of the dynamics, its quadratic, and z drawn from its posterior."""
    own = np.arange(BATCH) + BATCH * model
    if job.fitted is None:
        return surface, job.quadratic, job.pool.z[own], 1.0
    rng, kernel = generator(job.seed, 1 + model), job.fitted.draw(job.seed, model).kernel
    surface = replace(surface, likelihood=surface.likelihood._replace(kernel=kernel))
    mode = climb(surface, job.mode, tolerance=_NEAR_ENOUGH)
    quadratic = quadratic_at(mode, surface.priors) if mode.value > -np.inf else job.quadratic
    steps = np.column_stack([rng.integers(len(job.pool.z), size=BATCH), own]).ravel()
    log_weight = densities(surface, quadratic, job.pool.z[steps]) - job.pool.density[steps]
    states = metropolis(log_weight, rng)
    return surface, quadratic, job.pool.z[steps[states[1::2]]], np.mean(np.diff(states) > 0)


def _draws_of(job: DrawJob, models: range) -> Iterator[ParameterDraws]:
    size, base = len(job.mode), job.surface.on_device()
    median = np.median(job.pool.z[:, :size], axis=0)
    for model in models:
        surface, quadratic, z, accepted = _under(job, base, model)
        wide = z.copy()
        for row, factor in zip(wide, job.factors[BATCH * model :], strict=False):
            row[:size] = median + job.widening.matrix(factor) @ (row[:size] - median)
        found = evaluate(surface, quadratic, wide)
        if (outside := np.isinf(found.density)).any():  # stretched to where the reward has no value
            found = evaluate(surface, quadratic, np.where(outside[:, None], z, wide))
        cells = found.log_probability.reshape(BATCH, -1)
        episodes = np.zeros((BATCH, 0)) if job.by_episode is None else (job.by_episode @ cells.T).T
        accepted = np.where(np.isinf(found.density), 0.0, accepted)
        yield ParameterDraws(
            found.theta.copy(), found.point.copy(), z[:, size:], episodes, accepted
        )


def _joined(parts: Iterator[ParameterDraws] | list[ParameterDraws]) -> ParameterDraws:
    return ParameterDraws(*map(np.concatenate, zip(*parts, strict=True)))


def run_task(job: DrawJob, models: range) -> ParameterDraws:
    with threadpool_limits(1, "blas"):
        return _joined(_draws_of(job, models))


def run_draws(job: DrawJob, executor: Executor | None, bar: tqdm) -> ParameterDraws:
    """Each draw is keyed by its number, so that workers do not change the answer."""
    models, parts = range(len(job.factors) // BATCH), []
    tasks = [models[first : first + _MODELS_A_TASK] for first in models[::_MODELS_A_TASK]]
    if executor is None:
        found = (_joined(_draws_of(job, task)) for task in tasks)
    else:
        found = executor.map(run_task, [job] * len(tasks), tasks)  # type: ignore[assignment]
    for part in found:
        parts.append(part)
        bar.update(len(part.theta))
    return _joined(parts)
