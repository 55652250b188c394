"""Solving (I - γP) x = b, or its transpose, for each reward's chain."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from bayes_irl.dp import krylov
from bayes_irl.dp.chain import Chain, backward, forward, matrix
from bayes_irl.dp.kernel import Kernel
from bayes_irl.dp.products import Values
from bayes_irl.dp.task import Task

DENSE_STATES = 1500
"""Above this, nothing of size S x S is built."""

_FEW_REWARDS = 8  # so few that looking for equal chains does not repay its compiling
_BLOCK = 32  # rewards solved with one factorisation


def _factor_and_solve(
    task: Task, kernel: Kernel, chain: Chain, right: Float[Array, "block state"], transposed: bool
) -> Float[Array, "block state"]:
    """The diagonal dominates each row, so LU of the transpose swaps nothing: no pivot is read."""
    factors = jax.lax.linalg.lu((jnp.eye(right.shape[1]) - matrix(task, kernel, chain)).T)[0]
    upper = partial(jax.lax.linalg.triangular_solve, factors, transpose_a=transposed)
    lower = partial(upper, lower=True, unit_diagonal=True)
    return upper(lower(right)) if transposed else lower(upper(right))


def _runs(chain: Chain, wanted: Bool[Array, " reward"]) -> tuple[Array, Array]:
    """An order of the rewards, the wanted first, and a number for each run of equal chains."""
    rewards = len(wanted)
    kept = chain.kept.reshape(-1, rewards)
    # Any order is right. This one tends to bring equal chains together.
    order = jnp.argsort(jnp.where(wanted, jnp.sqrt(jnp.arange(len(kept))) @ kept, jnp.inf))
    parts = [kept] if chain.sent is None else [kept, chain.sent, chain.target * (chain.sent > 0)]
    columns = [part.reshape(-1, rewards)[:, order] for part in parts]
    differs = sum((part != jnp.roll(part, 1, axis=1)).any(axis=0) for part in columns)
    return order, jnp.cumsum(differs)


def _direct(task: Task, kernel: Kernel, chain: Chain, right: Values, transposed: bool) -> Values:
    """By dense LU. Rewards whose chains are equal share one factorisation."""

    def solve_for(reward: Array | int, right: Array) -> Array:
        own = jax.tree.map(lambda array: array[..., reward], chain)
        return _factor_and_solve(task, kernel, own, right, transposed)

    def unless_zero(reward: Array | int, right: Array) -> Array:
        return jax.lax.cond(right.any(), lambda: solve_for(reward, right), lambda: right)

    if (rewards := chain.kept.shape[-1]) == 1:
        return unless_zero(0, right.T).T
    if rewards <= _FEW_REWARDS:
        each = jnp.arange(rewards), right.T[:, None]
        return jax.lax.map(lambda own: unless_zero(*own), each)[:, 0].T
    wanted, block = (right != 0).any(axis=0), min(_BLOCK, rewards)
    order, run = _runs(chain, wanted)
    run = jnp.pad(run, (0, block), constant_values=-1)
    rights = jnp.pad(right.T[order], ((0, block), (0, 0)))

    def advance(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        at, found = carry
        solved = solve_for(order[at], jax.lax.dynamic_slice_in_dim(rights, at, block))
        alike = (jax.lax.dynamic_slice_in_dim(run, at, block) == run[at]).sum()
        return at + alike, jax.lax.dynamic_update_slice_in_dim(found, solved, at, 0)

    left = wanted.sum()
    _, found = jax.lax.while_loop(lambda c: c[0] < left, advance, (jnp.zeros_like(left), rights))
    return jnp.zeros_like(right.T).at[order].set(found[:rewards]).T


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
    return jax.lax.custom_linear_solve(
        lambda x: x - step(task, kernel, chain, x),
        right,
        solve=lambda _, b: solve_once(*fixed, b, tolerance, transposed),
        transpose_solve=lambda _, b: solve_once(*fixed, b, tolerance, not transposed),
    )
