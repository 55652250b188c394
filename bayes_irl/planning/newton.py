"""Policy iteration, written as Newton's method on V = backup(V).

Each step fixes the chosen actions and outcomes, and solves (I - γ P) ΔV = backup(V) - V. When
actions and outcomes pull opposite ways that can cycle, so after a few steps the actions are held
until the outcomes have settled (Hoffman and Karp's order, which always ends). Among many rewards,
a few need far more steps than the rest, so they go on alone.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from bayes_irl.planning import bellman, linear
from bayes_irl.planning.bellman import Backup, chain_of, open_backup
from bayes_irl.planning.kernel import Kernel, Values
from bayes_irl.planning.noise import entropy, over_actions
from bayes_irl.planning.task import Play, Task

_FREE_STEPS = 4
_MANY_REWARDS = 256  # with fewer, a second loop does not repay its compiling
_SLOW = 16  # one reward in this many may go on alone
_ROUNDING = 450  # in units of the last place: 1e-13 in float64
_STEP_ERROR = 1e-9  # of an iterative linear solve; the next step mends it
_BALL_STEPS = 40  # a certificate adds what error is left, so it need not converge


class _Iterate(NamedTuple):
    values: Values
    choice: Any  # of the free decisions in the last step, or None if it is not kept
    residual: Float[Array, " reward"]  # the largest, before that step
    done: Bool[Array, " reward"]
    steps: Int[Array, ""] | int


def _hold(task: Task, play: Play, last: _Iterate, backup: Backup, slack: Values) -> Backup:
    """The backup, with the last step's actions where the outcomes have yet to settle."""
    change = over_actions(jnp.add, (last.choice - backup.choice) * backup.row.value)
    if task.noise.smooth:
        change += task.noise.temperature * (entropy(last.choice) - entropy(backup.choice))
    image = backup.image + (change if play.free is None else play.free[:, None] * change)
    unsettled = (abs(image - last.values) > slack).any(axis=0)
    hold = unsettled & (last.steps > _FREE_STEPS) & (play.free_sign != play.share_to)
    return backup._replace(
        image=jnp.where(hold, image, backup.image),
        choice=jnp.where(hold, last.choice, backup.choice),
    )


def _iterate(
    task: Task, kernel: Kernel, play: Play, tolerance: Any, first: _Iterate, left: int
) -> _Iterate:
    """Until at most `left` rewards are unsolved."""
    rounding = _ROUNDING * jnp.finfo(first.values.dtype).eps
    precision = jnp.maximum(tolerance * (1 - task.discount), rounding)
    opposed = first.choice is not None

    def advance(last: _Iterate) -> _Iterate:
        backup = open_backup(task, kernel, play, last.values)
        residual = abs(backup.image - last.values)
        slack = precision * (abs(last.values) + task.size)
        largest = residual.max(axis=0)
        # Rounding in large values can keep a small one from ever meeting its own slack.
        stalled = (largest >= last.residual) & (largest <= slack.max(axis=0))
        done = last.done | stalled | ~(residual > slack).any(axis=0)
        if opposed:
            backup = _hold(task, play, last, backup, slack)
        right = jnp.where(done, 0, backup.image - last.values)
        change = linear.solve_once(task, kernel, chain_of(task, play, backup), right, _STEP_ERROR)
        values = jnp.where(jnp.isfinite(backup.image), last.values + change, jnp.nan)
        return _Iterate(values, backup.choice if opposed else None, largest, done, last.steps + 1)

    limit = 100 + 2 * len(first.values) if play.radius is None else _BALL_STEPS
    return jax.lax.while_loop(
        lambda last: ((~last.done).sum() > left) & (last.steps < limit), advance, first
    )


def solve(task: Task, kernel: Kernel, play: Play, tolerance: Any, values: Values) -> Values:
    """The fixed point, or NaN for a reward that did not reach it."""
    opposed = play.chooses and (play.share is not None or play.radius is not None)
    choice, unknown = jnp.zeros_like(task.pair), jnp.full(values.shape[1], jnp.inf)
    first = _Iterate(values, choice if opposed else None, unknown, unknown == 0, 0)
    left = len(unknown) // _SLOW if len(unknown) >= _MANY_REWARDS else 0
    values, _, _, done, steps = last = _iterate(task, kernel, play, tolerance, first, left)
    if left:
        slow = jnp.argsort(done)[:left]
        own = _Iterate._make((*bellman.of_rewards(last[:4], slow), steps))
        own = _iterate(*bellman.for_rewards(task, kernel, play, slow), tolerance, own, 0)
        values, done = values.at[:, slow].set(own.values), done.at[slow].set(own.done)
    return jnp.where(done | (play.radius is not None), values, jnp.nan)
