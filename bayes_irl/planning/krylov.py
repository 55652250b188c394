"""Solving (I - γP) x = b without the matrix, however slowly the chain mixes.

Three things work together, since each is slow on some chains.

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
from jaxtyping import Float, Int

from bayes_irl.planning.chain import Chain, backward, forward
from bayes_irl.planning.kernel import Kernel, blocks
from bayes_irl.planning.products import Values
from bayes_irl.planning.task import Task

_FIRST_TURN = 64  # steps
_LONGEST_TURN = 2**17
_MOST_PRODUCTS = 2e10  # in a turn, but it may always have as many steps as there are states
_DIVERGED = 1e8  # times the least residual so far
_NEGLIGIBLE = 1e-8  # the weight of a path at which doubling stops
_DOUBLINGS = 40
_ROUNDING = 50  # in units of the solution's last place

Operator = Callable[[Values], Values]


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


def solve(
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
