"""Policy iteration, written as Newton's method on V = backup(V).

Each step fixes the chosen actions and outcomes, and solves (I - γ P) ΔV = backup(V) - V. When
actions and outcomes pull opposite ways that can cycle, so after a few steps the actions are held
until the outcomes have settled (Hoffman and Karp's order, which always ends).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import entr
from jaxtyping import Bool, Float, Int

from bayes_irl.dp import bellman
from bayes_irl.dp.bellman import Play, Values
from bayes_irl.dp.kernel import Kernel
from bayes_irl.dp.task import Task
from bayes_irl.mdp.flow import Flow

_FREE_STEPS = 4
_BLOCK = 32  # rewards solved with one factorisation
_ROUNDING = 1e-13
_BALL_STEPS = 40  # a certificate adds what error is left, so it need not converge


class Step(NamedTuple):
    """The backup at `values`, linearised."""

    values: Values
    residual: Values
    done: Bool[Array, " reward"]
    steps: Int[Array, ""]
    choice: Float[Array, "action state reward"]  # of the free decisions
    kept: Float[Array, "action state reward"]  # weight on each row's own probabilities
    sent: Float[Array, "action state reward"]  # weight on its extreme outcome
    target: Int[Array, "action state reward"]  # that outcome


def in_full(task: Task, play: Play) -> Play:
    """The same play with a policy for each reward and a free share, so that all compile as one."""
    _, actions, states, _ = task.pair.shape
    policy, free = np.zeros(task.pair.shape), np.full((1, states), float(bellman.is_optimal(play)))
    if play.policy is not None:
        policy += play.policy
    if play.actions is not None:
        policy += play.actions[:, None] == np.arange(actions)[:, None, None]
    return play._replace(policy=policy, actions=None, free=free if play.free is None else play.free)


def _greedy(task: Task, play: Play, value: Float[Array, "action state reward"]) -> Array:
    """The extreme policy for these action values, as probabilities."""
    offers = jnp.where(task.allowed[..., None], play.free_sign * value, -jnp.inf)
    count, offer = len(value), offers.__getitem__
    top = bellman.fold_actions(task, lambda top, _, worth: jnp.maximum(top, worth), offer, -jnp.inf)
    first = bellman.fold_actions(
        task, lambda at, a, worth: jnp.where((at == count) & (worth == top), a, at), offer, count
    )
    hard = jax.nn.one_hot(first, count, axis=0, dtype=value.dtype)
    if task.temperature is None:
        return hard
    return jnp.where(play.free_sign > 0, jax.nn.softmax(offers / task.temperature, axis=0), hard)


@jax.jit
def _linearise(
    task: Task, kernel: Kernel, play: Play, tolerance: Any, values: Values, held: Array, count: Any
) -> Step:
    actions = jnp.arange(len(task.pair))
    row = jax.lax.map(bellman.rows(task, kernel, play, values), actions)
    slack = jnp.maximum(tolerance * (1 - task.discount), _ROUNDING) * (abs(values) + task.size)
    residual = bellman.state_values(task, play, lambda action: row.value[action]) - values
    done = (abs(residual) <= slack).all(axis=0)

    free = play.free[:, None]
    choice = _greedy(task, play, row.value)
    change = bellman.fold_actions(
        task,
        lambda sum_, a, worth: sum_ + (held[a] - choice[a]) * worth,
        row.value.__getitem__,
        0.0,
    )
    if task.temperature is not None:
        change += task.temperature * (entr(held) - entr(choice)).sum(axis=0)
    unsettled = (abs(residual + free * change) > slack).any(axis=0)
    hold = unsettled & (count > _FREE_STEPS) & (play.free_sign != play.share_sign)
    choice = jnp.where(hold, held, choice)
    weight = free * choice + (1 - free) * play.policy

    def extreme(sign: Any) -> Array:
        table = bellman.signed(task, bellman.outcome_values(task, values), sign)
        # XLA's argmax is five times slower than these two plain reductions.
        outcome = jnp.arange(table.shape[1], dtype=table.dtype)[:, None]
        tops = jnp.where(table == table.max(axis=1, keepdims=True), outcome, 0)
        return tops.max(axis=1).astype(jnp.int32)[task.group]

    target = extreme(play.share_sign)
    if play.radius is not None:
        target = jnp.where(row.sign == play.share_sign, target, extreme(play.radius_sign))
    residual = jnp.where(done, 0, residual + hold * free * change)
    sent = weight * row.share
    return Step(values, residual, done, count + 1, choice, weight - sent, sent, target)


def _matrix(task: Task, kernel: Kernel, kept: Array, sent: Array, target: Array) -> Array:
    """I - γ P for one reward. Columns from S on, the endings and "elsewhere", are dropped."""
    states, (groups, outcomes) = kept.shape[1], task.support.shape
    state = jnp.broadcast_to(jnp.arange(states), kept.shape)
    main = kept[..., None] * kernel.probability
    spill = kept.ravel()[kernel.spill_row][:, None] * kernel.spill_probability
    spill_state = kernel.spill_row % states
    moves = jnp.zeros((states, states)).at[state, target].add(sent, mode="drop")
    moves = moves.at[state[..., None], kernel.outcome].add(main, mode="drop")
    moves = moves.at[spill_state[:, None], kernel.spill_outcome].add(spill, mode="drop")
    rest = jnp.zeros((states, groups))
    rest = rest.at[state, task.group].add((main * (kernel.outcome == outcomes)).sum(axis=-1))
    rest = rest.at[spill_state, task.group.ravel()[kernel.spill_row]].add(
        (spill * (kernel.spill_outcome == outcomes)).sum(axis=-1)
    )
    shared = bellman.elsewhere(task, kernel)[:, :states]
    moves += rest * shared if groups == 1 else rest @ shared
    return jnp.eye(states) - task.discount * moves


def _solve_dominant(
    matrix: Float[Array, "state state"], right: Float[Array, "block state"]
) -> Float[Array, "block state"]:
    """The diagonal dominates each row, so LU of the transpose swaps nothing: no pivot is read."""
    factors = jax.lax.linalg.lu(matrix.T)[0]
    right = jax.lax.linalg.triangular_solve(factors, right)
    return jax.lax.linalg.triangular_solve(factors, right, lower=True, unit_diagonal=True)


def _dense_change(task: Task, kernel: Kernel, step: Step) -> Values:
    """ΔV by dense LU. Rewards that make the same choices share one factorisation."""
    rewards = len(step.done)
    block = min(_BLOCK, rewards)
    salt = jnp.sin(1.0 + jnp.arange(task.group.size) ** 2)
    mark = step.kept + step.sent * jnp.sqrt(step.target + 2.5)
    key = jnp.where(step.done, jnp.inf, salt @ mark.reshape(-1, rewards))
    order = jnp.argsort(key)
    key = jnp.pad(key[order], (0, block), constant_values=jnp.inf)
    residual = jnp.pad(step.residual.T[order], ((0, block), (0, 0)))

    def solve(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        at, change = carry
        choices = (array[..., order[at]] for array in (step.kept, step.sent, step.target))
        right = jax.lax.dynamic_slice_in_dim(residual, at, block)
        solved = _solve_dominant(_matrix(task, kernel, *choices), right)
        alike = (jax.lax.dynamic_slice_in_dim(key, at, block) == key[at]).sum()
        return at + jnp.maximum(alike, 1), jax.lax.dynamic_update_slice_in_dim(
            change, solved, at, 0
        )

    left = (~step.done).sum()
    _, change = jax.lax.while_loop(lambda c: c[0] < left, solve, (jnp.zeros_like(left), residual))
    # The inverse of `order`, with no second sort.
    place = jnp.zeros_like(order).at[order].set(jnp.arange(rewards, dtype=order.dtype))
    return jnp.where(step.done, 0, change[place].T)


def _unfinished(play: Play, step: Step) -> Array:
    limit = 100 + 2 * len(step.values) if play.radius is None else _BALL_STEPS
    return ~step.done.all() & (step.steps < limit)


@jax.jit
def solve_dense(task: Task, kernel: Kernel, play: Play, tolerance: Any, values: Values) -> Values:
    """The fixed point, compiled whole. For a few thousand states at most."""
    task, kernel, play = bellman.at_stage(task, kernel, play, 0)

    def advance(step: Step) -> Step:
        values = step.values + _dense_change(task, kernel, step)
        return _linearise(task, kernel, play, tolerance, values, step.choice, step.steps)

    def more(step: Step) -> Array:
        return (step.steps == 0) | _unfinished(play, step)

    # The first pass solves nothing and only linearises, so that the backup is compiled once.
    shape = jax.eval_shape(_linearise, task, kernel, play, tolerance, values, task.pair, 0)
    blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shape)
    return jax.lax.while_loop(more, advance, blank._replace(values=values, done=~blank.done)).values


def solve_sparse(task: Task, kernel: Kernel, play: Play, tolerance: float, values: Any) -> Values:
    """The fixed point, with SciPy's sparse solvers. Nothing of size S x S is stored."""
    flow = Flow(task, kernel)
    stage = bellman.at_stage(task, kernel, play, 0)
    step = _linearise(*stage, tolerance, values, np.zeros(task.pair.shape[1:]), 0)
    while _unfinished(play, step):
        known = Step._make(map(np.array, step))
        values = known.values
        for reward in np.flatnonzero(~known.done):
            choices = (array[..., reward] for array in (known.kept, known.sent, known.target))
            values[:, reward] += flow.solve(*choices, right=known.residual[:, reward])
        step = _linearise(*stage, tolerance, values, step.choice, step.steps)
    return step.values
