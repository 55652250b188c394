"""From draws at the mean dynamics to draws that carry all the uncertainty.

**The dynamics.** Each pair of draws gets its own draw of the dynamics, from the transitions alone,
and is moved to the parameters that explain the same decisions there (`matching`). The tails then
allow for the noise in the mean dynamics (`attenuation`).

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
from jaxtyping import Bool, Float
from scipy import sparse, stats
from scipy.linalg import solve_triangular
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from bayes_irl.dynamics.joint import Fitted
from bayes_irl.inference.attenuation import Attenuation
from bayes_irl.inference.matching import Match, match
from bayes_irl.inference.sampling import (
    BATCH,
    Quadratic,
    Standard,
    evaluate,
    mapper,
    model_of,
)
from bayes_irl.inference.surface import Local, Scatter, Square, Surface

_STREAM = 100  # apart from the streams of the posterior over the dynamics
_MODELS_A_TASK = 10  # even, so that batches which share their dynamics stay together
_CHECKED_MODELS = 30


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
    """All that a worker needs. Draw i belongs to the batch i // BATCH; see `model_of`."""

    surface: Surface
    mode: Local
    quadratic: Quadratic
    z: Standard  # drawn at the mean dynamics
    widening: Widening
    factors: Float[np.ndarray, " draw"]
    attenuation: Attenuation
    fitted: Fitted | None  # None if the dynamics are known
    by_episode: sparse.csr_array | None  # None if the episodes' likelihoods would not fit
    seed: int


class ParameterDraws(NamedTuple):
    """`log_likelihood` is of the draws before they were moved, which is what PSIS-LOO weighs."""

    theta: Float[np.ndarray, "draw 1+group parameter"]
    point: Float[np.ndarray, "draw point"]
    log_sd: Float[np.ndarray, "draw varying"]
    log_likelihood: Float[np.ndarray, "draw #episode"]
    matched: Bool[np.ndarray, " draw"]
    probability: Float[np.ndarray, "model group row action"]  # under the first few dynamics


def _draws_of(job: DrawJob, models: range) -> Iterator[ParameterDraws]:
    size, mean, mode = len(job.mode.point), job.surface.on_device(), job.mode
    median = np.median(job.z[:, :size], axis=0)
    surface, found = mean, Match(mode.point, np.eye(size), True, mode.expansion.log_probability)
    for model in models:
        own = BATCH * model + np.arange(BATCH)
        if job.fitted is not None and model_of(model, job.fitted) == model:
            kernel = job.fitted.draw(job.seed, model).kernel
            surface = replace(mean, likelihood=mean.likelihood._replace(kernel=kernel))
            found = match(surface, mode)
        z = job.z[own]
        first = evaluate(mean, job.quadratic, z)
        for row, point, factor in zip(z, first.point, job.factors[own], strict=True):
            root, w = job.quadratic.root(row[size:], job.surface.priors, np), row[:size] - median
            wide = point + np.linalg.solve(root.T, job.widening.matrix(factor) @ w - w)
            target = found.centre + found.stretch @ (wide - mode.point)
            target += job.attenuation.allowance(target - mode.point)
            row[:size] += root.T @ (target - point)
        moved = evaluate(surface, job.quadratic, z)
        inside: np.ndarray = np.isfinite(moved.density)  # else the reward has no value there
        cells = first.log_probability.reshape(BATCH, -1)
        yield ParameterDraws(
            np.where(inside[:, None, None], np.asarray(moved.theta), first.theta),
            np.where(inside[:, None], np.asarray(moved.point), first.point),
            z[:, size:],
            np.zeros((BATCH, 0)) if job.by_episode is None else (job.by_episode @ cells.T).T,
            inside & found.solved,
            found.probability[None][: job.fitted is not None and model < _CHECKED_MODELS].copy(),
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
        found = mapper(job.surface)(lambda task: _joined(_draws_of(job, task)), tasks)
    else:
        found = executor.map(run_task, [job] * len(tasks), tasks)
    for part in found:
        parts.append(part)
        bar.update(len(part.theta))
    return _joined(parts)
