"""Solving (I - γP) x = b, or its transpose, for each reward's chain."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from bayes_irl.planning import krylov
from bayes_irl.planning.bellman import of_rewards
from bayes_irl.planning.chain import Chain, backward, forward, matrix
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.products import Values
from bayes_irl.planning.task import Task

DENSE_STATES = 1500
"""Above this, nothing of size S x S is built."""

_FEW_REWARDS = 8  # so few that looking for equal chains does not repay its compiling
_BLOCK = 32  # rewards solved with one factorisation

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
    return krylov.solve(task, kernel, chain, right, tolerance, transposed)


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
