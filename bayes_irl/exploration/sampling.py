"""Posterior sampling: play the best policy of the drawn model that most doubts the estimate.

A drawn row is Dirichlet(counts), less the guard's unseen share, which goes to the best outcome for
a high J* and to the worst for a low one. The accuracy is a posterior quantile of the error,
calibrated by simulation. It is no theorem.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from bayes_irl._util.compiled import compiled, our_modes
from bayes_irl.exploration.collection import NextPolicy, Visits
from bayes_irl.linear_mdp.rollouts import Rollouts
from bayes_irl.planning.kernel import Kernel, Layout
from bayes_irl.planning.planner import BEST, OPTIMAL, WORST, look_ahead, plan
from bayes_irl.planning.task import Task
from bayes_irl.uncertainty.draws import SeedKey, Stream, draw_key, map_draws, seed_key
from bayes_irl.uncertainty.intervals import UNSEEN, high_quantile
from bayes_irl.uncertainty.rows import DirichletRows

_CANDIDATES = 2  # models drawn to steer by
_TAIL_DRAWS = 10  # models beyond the quantile that decides whether to stop
_MOST_DRAWS = 2000
_FIRST_DRAWS = 4  # most rounds are seen to be far from the target after so many
_TIE = 1e-9

Rows = Float[Any, "#stage state action slot"]


class Beliefs(NamedTuple):
    """All that one round's draws share."""

    seed: SeedKey
    task: Task
    layout: Layout
    count: Rows
    frequencies: Rows
    starts: Float[Any, " state"]
    goes_on: Bool[Any, " state"]
    estimate: Float[Any, " reward"]


class DrawnModel(NamedTuple):
    """A share `stray` of the episodes may be unlike any seen, and start in any state."""

    kernel: Kernel
    probability: Rows
    share: Float[Array, "#stage state action"]
    start: Float[Array, " state"]
    stray: Any


def _draw(posterior: Beliefs, index: Any) -> DrawnModel:
    """Each unseen share is one more part of its Dirichlet: in a row, the slot that is left free."""
    keys = jax.random.split(draw_key(posterior.seed, Stream.MODEL, index))
    rows = DirichletRows(posterior.count.at[..., -1].set(UNSEEN)).sample(keys[0])
    starts = DirichletRows(jnp.append(posterior.starts, 1)).sample(keys[1])
    seen = rows.at[..., -1].set(0)
    total = seen.sum(axis=-1, keepdims=True)
    probability = jnp.where(total > 0, seen / total, posterior.frequencies)
    kernel, start = posterior.layout.kernel(probability.ravel()), starts[:-1] / starts[:-1].sum()
    return DrawnModel(kernel, probability, rows[..., -1], start, starts[-1])


def _optimal_return(
    posterior: Beliefs, model: DrawnModel, task: Task, to: Any
) -> Float[Array, " reward"]:
    values = plan(task, model.kernel, OPTIMAL.sending(model.share, to))[0]
    extreme = to * jnp.where(posterior.goes_on[:, None], to * values, -jnp.inf).max(axis=0)
    return (1 - model.stray) * model.start @ values + model.stray * extreme


def _errors(posterior: Beliefs, model: DrawnModel) -> Float[Array, " reward"]:
    """How wrong the estimates of J* are in this model."""

    def towards(to: Array) -> Array:
        return to * (_optimal_return(posterior, model, posterior.task, to) - posterior.estimate)

    return jax.lax.map(towards, jnp.array([BEST, WORST])).max(axis=0)


def _any_rewards_error(posterior: Beliefs, model: DrawnModel) -> Float[Array, "1"]:
    """By the simulation lemma, for every reward in [-1, 1] at once."""
    horizon, kept = posterior.task.horizon or 1, (1 - model.share[..., None]) * model.probability
    moved = abs(kept - posterior.frequencies).sum(axis=-1) + model.share
    task = _rewarding(posterior.task, jnp.arange(horizon, 0, -1)[:, None, None] * moved)
    start = abs(model.start - posterior.starts / posterior.starts.sum()).sum() + 2 * model.stray
    return _optimal_return(posterior, model, task, BEST) + horizon * start


def _rewarding(task: Task, pair: Float[Array, "#stage state action"]) -> Task:
    """In place of the task's one reward."""
    return replace(task, pair=pair.swapaxes(1, 2)[..., None])


def _largest_error(posterior: Beliefs, index: Array, *, reward_free: bool) -> Array:
    error = _any_rewards_error if reward_free else _errors
    return error(posterior, _draw(posterior, index)).max()


@compiled
def _steer(posterior: Beliefs, *, reward_free: bool) -> Bool[Array, "stage action state"]:
    """The best actions for the least settled reward, or for playing the pairs played least."""
    task, numbers = posterior.task, _MOST_DRAWS + jnp.arange(_CANDIDATES)  # not the rule's draws
    models = jax.lax.map(lambda index: _draw(posterior, index), numbers)
    if reward_free:
        task = _rewarding(task, 1 / (UNSEEN + posterior.count.sum(axis=-1)))
        chosen = reward = jnp.array(0)
    else:
        errors = jax.lax.map(lambda model: _errors(posterior, model._replace(stray=0)), models)
        chosen, reward = jnp.divmod(errors.argmax(), errors.shape[1])
    model = jax.tree.map(lambda part: part[chosen], models)
    strategy = OPTIMAL.sending(model.share, BEST)
    values = plan(task, model.kernel, strategy, every_stage=True)

    def best(stage: Array) -> Array:
        found = look_ahead(task, model.kernel, values, strategy, stage).action_values[..., reward].T
        return found >= found.max(axis=0, keepdims=True) - _TIE * abs(values[..., reward]).max()

    return jax.lax.map(best, jnp.arange(len(values)))


class PosteriorSampling:
    """If it is `reward_free`, the task has one reward, which is not used."""

    growth = 0.03

    def __init__(
        self, visits: Visits, task: Task, delta: float, rng: np.random.Generator, reward_free: bool
    ) -> None:
        self.visits, self.task, self.delta, self.rng = visits, task, delta, rng
        self.reward_free = reward_free

    def observe(self, played: Rollouts) -> None:
        self.visits.add(played)

    def advise(self, target: float) -> NextPolicy:
        visits, task = self.visits, self.task
        if not visits.starts.any():
            return NextPolicy(task.allowed)
        posterior = Beliefs(
            seed_key(int(self.rng.integers(2**32))), task, visits.layout, visits.count,
            visits.frequencies, visits.starts, visits.space.goes_on, visits.optimal_return(task),
        )  # fmt: skip
        with our_modes():
            policy = np.asarray(_steer(posterior, reward_free=self.reward_free))
        return NextPolicy(policy, self._accuracy(posterior, target))

    def _accuracy(self, posterior: Beliefs, target: float) -> float:
        """Twice the 1 - δ quantile of the largest error; infinite once it must exceed `target`.

        The stray share is Beta(1, n), whose quantile is Clopper and Pearson's bound on an event
        never seen in n episodes. Less would stop a run just because its first episodes were alike.
        """
        if target < 0:
            return math.inf
        draws, errors = min(math.ceil(_TAIL_DRAWS / self.delta), _MOST_DRAWS), np.zeros(0)
        while len(errors) < draws:
            more = range(len(errors), min(_FIRST_DRAWS * (len(errors) + 1), draws))
            found = map_draws(_largest_error, posterior, more, reward_free=self.reward_free)
            errors = np.append(errors, 2 * found)
            allowed = np.minimum(_TAIL_DRAWS, 2 + 2 * self.delta * np.arange(len(errors)))
            if (np.cumsum(errors > target) >= allowed).any():  # the full test would fail
                return math.inf
        return float(high_quantile(errors, self.delta))
