"""Maximising the likelihood or the posterior, from many starts at once.

The search is L-BFGS (Nocedal 1980) in *whitened* coordinates z, with point = start + basis z. The
basis makes the curvature nearly the identity, so neither the origin nor the unit of a column
matters. It is ours and not a library's, because each plan starts from the values of the last.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float
from scipy.linalg import solve_triangular

from bayes_irl._util.compiled import AnyArray, Effort
from bayes_irl.choice.model import ChoiceModel, Guesses
from bayes_irl.choice.population import Point, Pooled
from bayes_irl.dynamics.joint import Joint
from bayes_irl.planning.kernel import Kernel
from bayes_irl.uncertainty.draws import SeedKey, map_draws

Basis = Float[np.ndarray, "coordinate direction"]
Points = Float[np.ndarray, "item coordinate"]

_MEMORY = 24
_SLOTS = 64  # points in one call, so that any number of them shares one program
_LIGHT = 50_000  # log-probabilities in an evaluation
_STEP = 0.05  # of central differences, in standard errors


class Searched(NamedTuple):
    """Where a search ended. `carry` is the objective's own state there."""

    z: Float[AnyArray, " direction"]
    value: Float[AnyArray, ""]
    gradient: Float[AnyArray, " direction"]
    carry: Any
    converged: Bool[AnyArray, ""]
    trials: Any = None


class _State(NamedTuple):
    best: Searched
    direction: Array
    length: Array  # of the next trial, as a share of `direction`
    radius: Array  # the longest step allowed
    moves: Float[Array, "memory direction"]
    turns: Float[Array, "memory direction"]
    stored: Array


def _direction(gradient: Array, moves: Array, turns: Array, stored: Array) -> Array:
    """The two-loop recursion, from the newest pair back. Pairs are scaled to move · turn = 1."""
    count = jnp.minimum(stored, _MEMORY)

    def back(age: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        at = (stored - 1 - age) % _MEMORY
        weight = moves[at] @ carry[0]
        return carry[0] - weight * turns[at], carry[1].at[at].set(weight)

    def forth(rank: Array, found: Array) -> Array:
        at = (stored - count + rank) % _MEMORY
        return found + (weights[at] - turns[at] @ found) * moves[at]

    found, weights = jax.lax.fori_loop(0, count, back, (gradient, jnp.zeros(_MEMORY)))
    return jax.lax.fori_loop(0, count, forth, found)


def search(
    objective: Callable[[Array, Any], tuple[Array, Any]],
    size: int,
    carry: Any,
    steps: Any,
    tolerance: Any,
    radius: Any,
) -> Searched:
    """Maximise `objective(z, carry)` from 0, until a step would gain less than `tolerance`.

    A value that is not finite counts as too long a step.
    """

    def trial(now: _State) -> _State:
        best, move = now.best, now.length * now.direction
        (value, carry), gradient = jax.value_and_grad(objective, has_aux=True)(
            best.z + move, best.carry
        )
        promised = best.gradient @ move
        gained = value - best.value
        better = jnp.isfinite(value + gradient.sum()) & (gained >= 1e-4 * promised)

        turn = best.gradient - gradient
        bend = move @ turn
        curved = better & (bend > 1e-6 * promised) & (best.trials > 0)
        at, scale = now.stored % _MEMORY, jnp.where(curved, bend, 1) ** -0.5
        moves = now.moves.at[at].set(jnp.where(curved, scale * move, now.moves[at]))
        turns = now.turns.at[at].set(jnp.where(curved, scale * turn, now.turns[at]))
        found = Searched(best.z + move, value, gradient, carry, best.converged, best.trials)
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), found, best)
        direction = _direction(best.gradient, moves, turns, now.stored + curved)

        radius = jnp.where(better, jnp.maximum(now.radius, 2.5 * jnp.linalg.norm(move)), now.radius)
        longer = jnp.where(curved, 1, jnp.maximum(3 * now.length, 1))  # the surface is not concave
        shorter = now.length * jnp.clip(
            jnp.nan_to_num(promised / (promised - gained) / 2), 0.1, 0.5
        )
        length = jnp.where(
            better, jnp.minimum(longer, radius / jnp.linalg.norm(direction)), shorter
        )
        left = jnp.where(better, jnp.maximum(length, 1), length) * (best.gradient @ direction) / 2
        best = best._replace(converged=~(left >= tolerance), trials=now.best.trials + 1)
        return _State(best, direction, length, radius, moves, turns, now.stored + curved)

    zero, pairs, none = jnp.zeros(size), jnp.zeros((_MEMORY, size)), jnp.zeros((), int)
    first = Searched(zero, jnp.array(-jnp.inf), zero, carry, jnp.array(False), none)
    state = _State(first, zero, jnp.zeros(()), jnp.asarray(radius, float), pairs, pairs, none)
    best = jax.lax.while_loop(
        lambda now: ~now.best.converged & (now.best.trials <= steps), trial, state
    ).best
    return best._replace(converged=best.converged & jnp.isfinite(best.value))


def log_posterior(
    model: ChoiceModel,
    point: Point,
    kernel: Kernel | None,
    guesses: Guesses,
    prior_weight: Any,
    weight: Any = 1.0,
    centre: Any = 0.0,
) -> tuple[Array, Guesses]:
    """Each person has a `weight`, and each prior a weight and a `centre`, in normal scores."""
    pooled, guesses = model.evaluate(point, kernel, guesses)
    penalty = prior_weight * (model.priors.score(point) - centre) ** 2 / 2
    return (weight * model.panel.weight) @ pooled.log_likelihood - penalty.sum(), guesses


def whitening(root: Float[np.ndarray, "row coordinate"], free: Any = None) -> Basis:
    """The basis of the `free` coordinates in which the curvature rootᵀ root is the identity."""
    free = np.ones(root.shape[1], bool) if free is None else free
    basis = np.zeros((len(free), free.sum()))
    if free.any():
        upper = np.linalg.qr(root[:, free], mode="r")
        basis[free] = solve_triangular(upper, np.eye(free.sum()), check_finite=False)
    return basis


def squared(basis: Basis) -> Basis:
    """With columns of zeros added, so that every basis of a model has one shape."""
    return np.pad(basis, ((0, 0), (0, len(basis) - basis.shape[1])))


class Surface(NamedTuple):
    """A model at the mean dynamics: its log-likelihood, or with a `prior_weight` its log posterior.

    `joint` is the posterior of the dynamics, or None if they are known or do not matter.
    """

    model: ChoiceModel
    kernel: Kernel | None
    joint: Joint | None
    seed: SeedKey
    guesses: Guesses
    prior_weight: Float[np.ndarray, " coordinate"]

    @property
    def light(self) -> bool:
        """Whether a few hundred evaluations take less time than optimising their program would."""
        return self.model.panel.counts.size * self.model.population.size < _LIGHT

    @property
    def _effort(self) -> Effort:
        return "least" if self.light else "usual"

    def maximize(
        self,
        starts: Points,
        bases: Sequence[Basis],
        steps: int = 200,
        tolerance: float = 1e-9,
        radius: float = 1e100,
        left_out: Any = None,
        progress: bool | None = False,
    ) -> Searched:
        """One search from each start. `z` is then the point itself.

        `left_out` gives each person the number of the search that ignores them.
        """
        people = len(self.model.panel.weight)
        left_out = np.full(people, -1) if left_out is None else left_out
        limits = np.int64(steps), np.float64(tolerance), np.float64(radius)
        own = starts, np.array([squared(basis) for basis in bases]), np.arange(len(starts))
        shared = self._replace(joint=None), limits, left_out
        return _in_slots(
            _maximize, shared, own, effort=self._effort, progress=progress, unit="search"
        )

    def evaluate(self, points: Points, dynamics: Any = None) -> Pooled:
        """At each point. `dynamics` numbers each one's draw of them, with -1 for the mean."""
        numbers = np.full(len(points), -1) if dynamics is None else dynamics
        return _in_slots(_evaluate, self, (points, numbers), effort=self._effort)

    def curvature(self, point: Point, basis: Basis) -> Float[np.ndarray, "direction direction"]:
        """Minus the Hessian, by central differences of the exact gradient.

        That spares a second program, which would take longer to compile than all else.
        """
        count = basis.shape[1]
        if not count:
            return np.zeros((0, 0))
        found = self.maximize(_around(point, basis), [basis] * (2 * count), steps=0)
        up, down = np.split(found.gradient[:, :count], 2)
        both = np.isfinite(found.value).reshape(2, count).all(axis=0)
        hessian = np.where(both[:, None] & both, (down - up) / (2 * _STEP), np.eye(count))
        return (hessian + hessian.T) / 2

    def scores(self, point: Point, basis: Basis) -> Float[np.ndarray, "person direction"]:
        """The gradient of each person's weighted log-likelihood."""
        weight = self.model.panel.weight
        if not basis.shape[1]:
            return np.zeros((len(weight), 0))
        up, down = np.split(self.evaluate(_around(point, basis)).log_likelihood, 2)
        return np.nan_to_num(weight * (up - down), posinf=0, neginf=0).T / (2 * _STEP)

    def rewhitened(self, point: Point, basis: Basis, least: float = 1e-4) -> Basis:
        """The basis, corrected by the size of the curvature at a point."""
        bend, axes = np.linalg.eigh(self.curvature(point, basis))
        return basis @ axes / np.sqrt(np.maximum(abs(bend), least))


def _around(point: Point, basis: Basis) -> Points:
    return point + _STEP * np.vstack([basis.T, -basis.T])


def _in_slots(function: Callable, shared: Any, items: tuple[np.ndarray, ...], **how: Any) -> Any:
    parts = []
    for first in range(0, len(items[0]), _SLOTS):
        own = [part[first : first + _SLOTS] for part in items]
        full = [np.resize(part, (_SLOTS, *part.shape[1:])) for part in own]
        parts.append(map_draws(function, (shared, full), range(len(own[0])), **how))
    return jax.tree.map(lambda *own: np.concatenate(own), *parts)


def _maximize(job: tuple, index: Array) -> Searched:
    (surface, limits, left_out), items = job
    start, basis, number = (part[index] for part in items)
    model, kernel, _, _, guesses, prior_weight = surface

    def objective(z: Array, guesses: Guesses) -> tuple[Array, Guesses]:
        weight = left_out != number
        return log_posterior(model, start + basis @ z, kernel, guesses, prior_weight, weight)

    found = search(objective, len(start), guesses, *limits)
    return found._replace(z=start + basis @ found.z)


def _evaluate(job: tuple, index: Array) -> Pooled:
    surface, (points, numbers) = job
    kernel, number = surface.kernel, numbers[index]
    if surface.joint is not None:
        kernel = jax.lax.cond(
            number < 0, lambda: kernel, lambda: surface.joint.draw(surface.seed, number).kernel
        )
    return surface.model.evaluate(points[index], kernel, surface.guesses)[0]
