"""Solving (I - γP) x = b, or its transpose, for each reward's chain.

A small chain is solved by LU. A large one is solved without its matrix, however slowly it mixes:
three things work together, since each is slow on some chains.

- The preconditioner M keeps each state's loop and its likeliest other move. Pointer doubling
  solves that in a few dozen steps, so deterministic paths and cycles cost almost nothing.
- BiCGSTAB (van der Vorst 1992) is quick on diffusion, and can break down on a steady drift.
- The plain iteration x ← x + M⁻¹(b - x + γPx) always converges, since M - (I - γP) ≥ 0.

The last two take turns, each twice as long as before, until the true residual is small.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from bayes_irl.planning.bellman import Chain, backward, forward, matrix, of_rewards
from bayes_irl.planning.kernel import Kernel, Values, blocks
from bayes_irl.planning.task import Task

DENSE_STATES = 1500
"""Above this, nothing of size S x S is built."""

_FEW_REWARDS = 8  # so few that looking for equal chains does not repay its compiling
_BLOCK = 32  # rewards solved with one factorisation

_FIRST_TURN = 64  # steps
_LONGEST_TURN = 2**17
_MOST_PRODUCTS = 2e10  # in a turn, but it may always have as many steps as there are states
_DIVERGED = 1e8  # times the least residual so far
_NEGLIGIBLE = 1e-8  # the weight of a path at which doubling stops
_DOUBLINGS = 40
_ROUNDING = 50  # in units of the solution's last place

Operator = Callable[[Values], Values]
Factors = Float[Array, "state state"]


def _factors(task: Task, kernel: Kernel, chain: Chain, reward: Any) -> Factors:
    """The diagonal dominates each row, so LU of the transpose swaps nothing: no pivot is read."""
    moves = matrix(task, kernel, jax.tree.map(lambda array: array[..., reward], chain))
    return jax.lax.linalg.lu((jnp.eye(len(moves)) - moves).T)[0]


def _substitute(
    factors: Factors, right: Float[Array, "block state"], transposed: bool
) -> Float[Array, "block state"]:
    upper = partial(jax.lax.linalg.triangular_solve, factors, transpose_a=transposed)
    lower = partial(upper, lower=True, unit_diagonal=True)
    return upper(lower(right)) if transposed else lower(upper(right))


def _equal_to_first(chain: Chain, rewards: Int[Array, " block"]) -> Bool[Array, " block"]:
    kept, sent, target = of_rewards(chain, rewards)
    differs = kept != kept[..., :1]
    if sent is not None:
        differs |= (sent != sent[..., :1]) | ((sent > 0) & (target != target[..., :1]))
    return ~differs.any(axis=(0, 1))


def _direct(task: Task, kernel: Kernel, chain: Chain, right: Values, transposed: bool) -> Values:
    """By dense LU. Rewards whose chains are equal share one factorisation."""

    def solve_for(reward: Array | int, right: Array) -> Array:
        return _substitute(_factors(task, kernel, chain, reward), right, transposed)

    def unless_zero(reward: Array | int, right: Array) -> Array:
        return jax.lax.cond(right.any(), lambda: solve_for(reward, right), lambda: right)

    if (rewards := chain.kept.shape[-1]) == 1:
        return unless_zero(0, right.T).T
    if rewards <= _FEW_REWARDS:
        each = jnp.arange(rewards), right.T[:, None]
        return jax.lax.map(lambda own: unless_zero(*own), each)[:, 0].T
    wanted, block = (right != 0).any(axis=0), min(_BLOCK, rewards)
    kept = chain.kept.reshape(-1, rewards)
    # Any order with the wanted first is right. This one tends to bring equal chains together.
    order = jnp.argsort(jnp.where(wanted, jnp.sqrt(jnp.arange(len(kept))) @ kept, jnp.inf))
    padded, right = jnp.pad(order, (0, block), mode="edge"), right.T

    def advance(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        at, found = carry
        own = jax.lax.dynamic_slice_in_dim(padded, at, block)
        # Those after the first that differs are solved wrongly here, and again in their turn.
        alike = jnp.append(_equal_to_first(chain, own), False).argmin()
        return at + jnp.maximum(alike, 1), found.at[own].set(solve_for(own[0], right[own]))

    left = wanted.sum()
    _, found = jax.lax.while_loop(lambda c: c[0] < left, advance, (jnp.zeros_like(left), right))
    return found.T


class _Paths(NamedTuple):
    """M = diagonal · (I - W), where W has one weight in each row."""

    diagonal: Float[Array, "state #reward"]
    weight: Float[Array, "state #reward"]
    successor: Int[Array, "state #reward"]


def _likeliest(kernel: Kernel) -> tuple[Array, Array, Array]:
    """Each row's probability of staying, and its likeliest other state, with its probability."""
    actions, states, _ = kernel.probability.shape
    loop = top = jnp.zeros(actions * states)
    successor, moving = jnp.zeros(actions * states, jnp.int32), []
    for row, outcome, probability in blocks(kernel):
        stays = outcome == row[:, None] % states
        moving.append(jnp.where(stays | (outcome >= states), 0, probability))
        loop = loop.at[row].add((probability * stays).sum(axis=1))
        top = top.at[row].max(moving[-1].max(axis=1))
    for (row, outcome, _), probability in zip(blocks(kernel), moving, strict=True):
        tops = jnp.where((probability == top[row, None]) & (probability > 0), outcome, 0)
        successor = successor.at[row].max(tops.max(axis=1).astype(jnp.int32))
    shape = actions, states, 1
    return loop.reshape(shape), top.reshape(shape), successor.reshape(shape)


def _paths(task: Task, kernel: Kernel, chain: Chain) -> _Paths:
    loop, weight, successor = _likeliest(kernel)
    loop, weight = chain.kept * loop, chain.kept * weight
    if chain.sent is not None:
        states = loop.shape[1]
        stays = chain.target == jnp.arange(states)[:, None]
        sent = jnp.where(stays | (chain.target >= states), 0, chain.sent)
        loop, successor = (
            loop + chain.sent * stays,
            jnp.where(sent > weight, chain.target, successor),
        )
        weight = jnp.maximum(weight, sent)
    action = weight.argmax(axis=0, keepdims=True)
    successor = jnp.take_along_axis(jnp.broadcast_to(successor, weight.shape), action, 0)[0]
    diagonal = 1 - task.discount * loop.sum(axis=0)
    return _Paths(diagonal, task.discount * weight.max(axis=0) / diagonal, successor)


def _follow(paths: _Paths, transposed: bool, right: Values) -> Values:
    """M⁻¹ b or M⁻ᵀ b, by (I - W)⁻¹ = (I + W)(I + W²)(I + W⁴)…"""

    def double(carry: tuple) -> tuple:
        count, total, weight, successor = carry
        cell = successor, jnp.arange(total.shape[1])
        total = total.at[cell].add(weight * total) if transposed else total + weight * total[cell]
        ahead = partial(jnp.take_along_axis, indices=successor, axis=0, mode="promise_in_bounds")
        return count + 1, total, weight * ahead(weight), ahead(successor)

    def more(carry: tuple) -> Array:
        return (carry[0] < _DOUBLINGS) & (carry[2].max() > _NEGLIGIBLE)

    first = right if transposed else right / paths.diagonal
    total = jax.lax.while_loop(more, double, (0, first, paths.weight, paths.successor))[1]
    return total / paths.diagonal if transposed else total


def _dot(left: Values, right: Values) -> Array:
    return jnp.ones(len(left)) @ (left * right)


class _Search(NamedTuple):
    steps: Any
    found: Values
    left: Values
    direction: Values
    rho: Array
    best: Values
    least: Array  # the squared residual of `best`
    going: Array


def _bicgstab(apply: Operator, right: Values, goal: Array, steps: Array) -> Values:
    """The best of some steps towards `apply(x) = right`. They stop at a squared residual `goal`."""
    # It breaks down from a sparse or an even shadow residual, so this one is neither.
    shadow = jnp.broadcast_to(1 + jnp.sin(jnp.arange(len(right)) ** 2.0)[:, None], right.shape)

    def advance(now: _Search) -> _Search:
        moved = apply(now.direction)
        alpha = now.rho / _dot(shadow, moved)
        half = now.left - alpha * moved
        turned = apply(half)
        omega = jnp.nan_to_num(_dot(turned, half) / _dot(turned, turned))
        found, left = now.found + alpha * now.direction + omega * half, half - omega * turned
        rho, size = _dot(shadow, left), _dot(left, left)
        direction = left + rho / now.rho * alpha / omega * (now.direction - omega * moved)
        better = now.going & (size < now.least)
        best, least = jnp.where(better, found, now.best), jnp.where(better, size, now.least)
        going = now.going & (least > goal) & (size < _DIVERGED**2 * least)
        return _Search(now.steps + 1, found, left, direction, rho, best, least, going)

    zero, size = jnp.zeros_like(right), _dot(right, right)
    first = _Search(0, zero, right, right, _dot(shadow, right), zero, size, size > goal)
    return jax.lax.while_loop(
        lambda now: now.going.any() & (now.steps < steps), advance, first
    ).best


def _iterative(
    task: Task, kernel: Kernel, chain: Chain, right: Values, tolerance: Any, transposed: bool
) -> Values:
    """x with a residual of at most `tolerance` times b, or NaN for a reward that has none.

    The norm is the one in which γP contracts: the largest entry, or for a transpose their sum.
    """
    step = partial(forward if transposed else backward, task, kernel, chain)
    precondition = partial(_follow, _paths(task, kernel, chain), transposed)
    norm = partial(jnp.linalg.norm, ord=1 if transposed else jnp.inf, axis=0)
    scale = jnp.where((right == 0).all(axis=0), 1, norm(right))
    right, rounding = right / scale, _ROUNDING * jnp.finfo(right.dtype).eps

    def apply(vector: Values) -> Values:
        guess = precondition(vector)
        return guess - step(guess)

    def excess(found: Values, left: Values) -> Array:
        return norm(left) / (tolerance + rounding * norm(found))

    def turn(carry: tuple) -> tuple:
        steps, found, left = carry
        goal = _dot(left, left) / (4 * excess(found, left)) ** 2
        found += precondition(_bicgstab(apply, left, goal, steps))

        def iterate(carry: tuple) -> tuple:
            count, found, left = carry
            found = jax.lax.cond(count > 0, lambda: found + precondition(left), lambda: found)
            return count + 1, found, right - found + step(found)

        def more(carry: tuple) -> Array:
            return (carry[0] == 0) | (carry[0] < steps) & (excess(*carry[1:]) > 1).any()

        return 2 * steps, *jax.lax.while_loop(more, iterate, (0, found, left))[1:]

    affordable = _MOST_PRODUCTS / (kernel.slots * right.shape[1])
    longest = min(_LONGEST_TURN, max(affordable, len(right)))
    _, found, left = jax.lax.while_loop(
        lambda carry: (carry[0] <= longest) & (excess(*carry[1:]) > 1).any(),
        turn,
        (_FIRST_TURN, jnp.zeros_like(right), right),
    )
    return jnp.where(excess(found, left) <= 1, scale * found, jnp.nan)


def solve_once(
    task: Task,
    kernel: Kernel,
    chain: Chain,
    right: Values,
    tolerance: Any,
    transposed: bool = False,
) -> Values:
    """The solution, or NaN for a reward whose iteration failed. It has no derivative."""
    if len(right) <= DENSE_STATES:
        return _direct(task, kernel, chain, right, transposed)
    return _iterative(task, kernel, chain, right, tolerance, transposed)


def solve(
    task: Task,
    kernel: Kernel,
    chain: Chain,
    right: Values,
    tolerance: Any,
    transposed: bool = False,
) -> Values:
    """The solution, with derivatives of any order."""
    step, fixed = forward if transposed else backward, jax.lax.stop_gradient((task, kernel, chain))
    # A single chain is factorised once, for the solution and for all its derivatives.
    one = chain.kept.shape[-1] == 1 and len(right) <= DENSE_STATES
    factors = _factors(*fixed, 0) if one else None

    def inverse(transposed: bool, _: Any, right: Values) -> Values:
        if factors is None:
            return solve_once(*fixed, right, tolerance, transposed)
        return _substitute(factors, right.T, transposed).T

    return jax.lax.custom_linear_solve(
        lambda x: x - step(task, kernel, chain, x),
        right,
        solve=partial(inverse, transposed),
        transpose_solve=partial(inverse, not transposed),
    )
