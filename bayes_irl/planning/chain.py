"""The Markov chain that is left once every action and extreme outcome has been chosen.

Its matrix γP is the derivative of the backup. Newton's steps and implicit gradients solve
(I - γP) x = b, and an occupancy solves the transposed system.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayes_irl.planning.bellman import Backup, given_policy, with_endings
from bayes_irl.planning.kernel import (
    Kernel,
    Values,
    arrivals,
    expectation,
    fold_actions,
    mixture,
)
from bayes_irl.planning.noise import over_actions
from bayes_irl.planning.strategy import Play
from bayes_irl.planning.task import Task


class Chain(NamedTuple):
    """One stage's chain for each reward, or one for all of them."""

    kept: Float[Array, "action state #reward"]  # the weight on each row's own probabilities
    sent: Any = None  # [action state reward]: the weight on its extreme outcome
    target: Any = None  # [action state reward]: that outcome

    @property
    def policy(self) -> Float[Array, "action state #reward"]:
        return self.kept if self.sent is None else self.kept + self.sent


def chain_of(task: Task, play: Play, backup: Backup) -> Chain:
    policy: Any = backup.choice if play.optimal else given_policy(task, play)
    if play.free is not None:
        policy = (1 - play.free[:, None]) * policy + play.free[:, None] * backup.choice
    value, share, target = backup.row
    if share is None:
        return Chain(policy)
    sent = jnp.broadcast_to(policy * share, value.shape)
    return Chain(policy - sent, sent, target)


def backward(task: Task, kernel: Kernel, chain: Chain, values: Values) -> Values:
    """γP V."""
    later = task.discount * with_endings(task, values)
    mean = expectation(task, kernel, jnp.broadcast_to(later, (len(task.support), *later.shape)))

    def add(action: Any, total: Values) -> Values:
        return total + chain.kept[action] * mean(action)

    if kernel.dense:
        total = over_actions(jnp.add, chain.kept * mean(slice(None)))
    else:
        total = fold_actions(task, add, jnp.zeros_like(values))
    if chain.sent is None:
        return total
    extreme = later[chain.target, jnp.arange(later.shape[1])]
    return total + over_actions(jnp.add, chain.sent * extreme)


def forward(task: Task, kernel: Kernel, chain: Chain, mass: Values) -> Values:
    """(γP)ᵀ d: where the mass on the states is one step later, discounted."""
    moved = arrivals(task, kernel, chain.kept * mass).sum(axis=0)
    if chain.sent is not None:
        moved = moved.at[chain.target, jnp.arange(moved.shape[1])].add(chain.sent * mass)
    return task.discount * moved[: len(mass)]


def matrix(task: Task, kernel: Kernel, chain: Chain) -> Float[Array, "state state"]:
    """γP, for a chain with no reward axis."""
    moves = mixture(task, kernel, chain.kept)
    if chain.sent is not None:
        moves = moves.at[jnp.arange(len(moves)), chain.target].add(chain.sent, mode="drop")
    return task.discount * moves
