"""A posterior over J* in a linear MDP, and its guard.

Each stage is the conjugate Bayesian linear model of the next value y, centred on its mean:

    σ² ~ InverseGamma(1, b),   w ~ Normal(0, σ² / λ),   y ~ Normal(φ·w, σ²)

A draw of w gives the values that the stage before regresses on. The model takes the noise to be
the same for every pair, and a maximum over noisy values is too high. So, as in the tabular case,
verdicts come from a guard, which is calibrated by simulation and is no theorem.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float, Int

from bayes_irl.exploration.linear import Fit, Stage, plan_linear
from bayes_irl.intervals.rules import UNSEEN
from bayes_irl.linear.features import Paid
from bayes_irl.mdp.planner import BEST, WORST

RIDGE = UNSEEN
"""λ: the prior weighs as much as an outcome that the log has not shown."""

_FACTORS = 8  # directions in which the noise of different rewards may vary together

Targets = Float[np.ndarray, "row draw"]
Drawn = Float[np.ndarray, "draw reward"]


class Pivots(NamedTuple):
    """The posterior in non-centred form: σ² = rate / `precision`, and w = mean + σ Λ^-½ `noise`."""

    precision: Float[np.ndarray, "stage draw"]
    noise: Float[np.ndarray, "stage feature draw factor"]


def _program(stages: Sequence[Stage], draws: int) -> Pivots:
    """Gammas are drawn a stage at a time, so that their slow sampler compiles for one shape."""
    rows = [len(stage.state) for stage in stages]
    precision = [
        numpyro.sample(f"precision_{index}", dist.Gamma(1 + count / 2), sample_shape=(draws,))
        for index, count in enumerate(rows)
    ]
    shape = (len(stages), len(stages[0].unit), draws, _FACTORS)
    noise = numpyro.sample("noise", dist.Normal(), sample_shape=shape)
    return Pivots(np.array(precision), np.asarray(noise))


def draw_pivots(stages: Sequence[Stage], draws: int, rng: np.random.Generator) -> Pivots:
    with jax.enable_x64(True):
        return numpyro.handlers.seed(_program, int(rng.integers(2**31)))(stages, draws)


def conjugate_draw(
    stage: Stage,
    target: Targets,
    rate: float,
    precision: Float[np.ndarray, " draw"],
    noise: Float[np.ndarray, "feature draw"],
) -> Fit:
    """One draw of the weights for each column of `target`. `rate` is the prior's b."""
    offset, mean = stage.regress(target)
    squares = ((target - offset) ** 2).sum(axis=0) - (mean * (stage.gram @ mean)).sum(axis=0)
    deviation = np.sqrt((rate + np.maximum(squares, 0) / 2) / precision)
    return Fit(offset, mean + deviation * (np.linalg.cholesky(stage.inverse) @ noise))


def bootstrap_weights(rows: int, draws: int, rng: np.random.Generator) -> Targets:
    """The Bayesian bootstrap: Dirichlet(1, ..., 1) over the rows."""
    return rng.dirichlet(np.ones(rows), draws).T


def _unseen_share(stage: Stage) -> Float[np.ndarray, "state action"]:
    """How much of a prediction is the prior's: λ / (n + λ) for a one-hot feature seen n times."""
    prior = stage.ridge * np.linalg.norm(np.tensordot(stage.features, stage.inverse, 1), axis=-1)
    return prior / np.maximum(np.linalg.norm(stage.features, axis=-1), 1e-300)


@dataclass(frozen=True, eq=False)
class LinearPosterior:
    """`bounds` is the range of one step's reward. With `actions`, their policy is valued."""

    stages: Sequence[Stage]
    paid: Sequence[Paid]
    bounds: Float[np.ndarray, "2 reward"]
    horizon: int
    actions: Sequence[Int[np.ndarray, "state reward"]] | None = None

    @cached_property
    def _worths(self) -> list[Paid]:
        return plan_linear(self.stages, self.paid, self.bounds)[1]

    @cached_property
    def _shares(self) -> list[np.ndarray]:
        return [_unseen_share(stage) for stage in self.stages]

    @cached_property
    def _loadings(self) -> list[Float[np.ndarray, "factor reward"]]:
        """Unit vectors with the angles of the residuals, so that rewards can be compared."""
        loadings, later = [], np.zeros((0, self.bounds.shape[1]))
        for stage, worth in zip(self.stages[::-1], self._worths[::-1], strict=True):
            errors = stage.residuals(stage.reached(later))
            errors /= np.maximum(np.linalg.norm(errors, axis=0), 1e-300)
            _, size, direction = np.linalg.svd(errors, full_matrices=False)
            found = np.zeros((_FACTORS, later.shape[1]))
            found[: len(size)] = (size[:, None] * direction)[:_FACTORS]
            found[-1, np.linalg.norm(found, axis=0) < 1e-6] = 1  # where only the prior has noise
            loadings.append(found / np.linalg.norm(found, axis=0))
            later = worth.max(axis=1)
        return loadings[::-1]

    def _values(
        self, reward: int, draws: int, fit: Callable[[int, Targets], Fit], to: float | None
    ) -> Targets:
        """Each episode's value at its start. The prior's share goes to the extreme `to`, if any."""
        values = np.zeros((0, draws))
        for index, stage in reversed(list(enumerate(self.stages))):
            values = self._backup(index, reward, fit(index, stage.reached(values)), to)
        return values[self.stages[0].state]

    def _backup(self, index: int, reward: int, fit: Fit, to: float | None) -> np.ndarray:
        features, (least, most) = self.stages[index].features, self.bounds[:, reward]
        every, left = np.arange(len(features)), self.horizon - index
        pull = (left - 1) * (most if to == BEST else least) - fit.offset

        def worth(action: Any) -> Float[np.ndarray, "state draw"]:
            found = fit.at(features[every, action])
            found += self.paid[index][every, action, reward, None]
            return found if to is None else found + self._shares[index][every, action, None] * pull

        actions = (
            range(features.shape[1]) if self.actions is None else [self.actions[index].T[reward]]
        )
        return np.clip(reduce(np.maximum, map(worth, actions)), left * least, left * most)

    def _returns(self, draws: int, fit: Callable, to: float | None, rng: Any) -> Drawn:
        start = bootstrap_weights(len(self.stages[0].state), draws, rng)
        rewards = range(self.bounds.shape[1])
        values = (self._values(reward, draws, partial(fit, reward), to) for reward in rewards)
        return np.stack([(start * value).sum(axis=0) for value in values], axis=1)

    def draw(self, draws: int, rng: np.random.Generator) -> Drawn:
        """Returns under the conjugate model."""
        pivots = draw_pivots(self.stages, draws, rng)

        def fit(reward: int, index: int, target: Targets) -> Fit:
            span = (self.horizon - index - 1) * np.ptp(self.bounds[:, reward])
            noise = pivots.noise[index] @ self._loadings[index][:, reward]
            rate = UNSEEN * (span / 2) ** 2 / 2  # that much of an observation, of the widest noise
            return conjugate_draw(self.stages[index], target, rate, pivots.precision[index], noise)

        return self._returns(draws, fit, None, rng)

    def draw_guarded(self, draws: int, to: float, rng: np.random.Generator) -> Drawn:
        """Returns with each row's own noise (a wild bootstrap), and the prior's share sent `to`."""
        noise = [rng.standard_normal((len(stage.state), draws)) for stage in self.stages]

        def fit(reward: int, index: int, target: Targets) -> Fit:
            stage = self.stages[index]
            return stage.regress(target + noise[index] * stage.residuals(target))

        return self._returns(draws, fit, to, rng)

    def witnesses(self, rng: np.random.Generator) -> list["LinearPosterior"]:
        """The policy planned on each half of the episodes, with the other half to judge it."""
        first = self.stages[0].episode
        side = np.zeros(first.max() + 1, bool)
        side[rng.permutation(first)[::2]] = True
        halves = [
            [stage.keeping(side[stage.episode] == half) for stage in self.stages] for half in (0, 1)
        ]
        found = []
        for planner, judge in (halves, halves[::-1]):
            worths = plan_linear(planner, self.paid, self.bounds)[1]
            actions = [worth.argmax(axis=1) for worth in worths]
            found.append(LinearPosterior(judge, self.paid, self.bounds, self.horizon, actions))
        return found

    def uniform_return(self) -> Float[np.ndarray, " reward"]:
        values = np.zeros((0, self.bounds.shape[1]))
        for stage, paid in zip(self.stages[::-1], self.paid[::-1], strict=True):
            values = (paid + stage.regress(stage.reached(values)).at(stage.features)).mean(axis=1)
        return values[self.stages[0].state].mean(axis=0)


def floors(witnesses: Sequence[LinearPosterior], draws: int, rng: np.random.Generator) -> Drawn:
    """What the witnesses earn. They are real policies, so they cannot beat J*."""
    return np.mean([witness.draw_guarded(draws, WORST, rng) for witness in witnesses], axis=0)
