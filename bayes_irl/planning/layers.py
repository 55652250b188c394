"""Values where each state belongs to one stage, as it does when a column counts the steps.

Backward induction then needs each state once, and not once a stage. One array holds every state's
value at its own stage. It is 0 in the states where no decision is ever made.
"""

from dataclasses import replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayes_irl.planning.bellman import Row, decide, of_stage
from bayes_irl.planning.kernel import Kernel, take
from bayes_irl.planning.products import Values
from bayes_irl.planning.strategy import Play, Strategy, as_play
from bayes_irl.planning.task import Task


def _of_states(array: Any, stage: Any, states: Array, axis: int) -> Any:
    """Some states' part of an array that has a stage axis, and then `axis` more before theirs."""
    if array is None:
        return None
    return jnp.take(of_stage(jnp.asarray(array), stage), states, axis, mode="clip")


def _back_up(
    task: Task, kernel: Kernel, play: Play, values: Values, stage: Any, states: Array, pair: Array
) -> Values:
    """The values of one block of states. `values` has a row for each outcome."""

    def own(array: Any, axis: int = 1) -> Any:
        return _of_states(array, stage, states, axis)

    outcome, probability = own(kernel.outcome), own(kernel.probability)
    arrival = of_stage(task.arrival, stage)
    first = 0 if len(arrival) == 1 else own(task.group[None]) * len(values)
    arrival = arrival.reshape(-1, values.shape[1])
    later = [
        take(arrival, first + outcome[..., slot]) + task.discount * take(values, outcome[..., slot])
        for slot in range(outcome.shape[-1])
    ]
    mean = reduce(jnp.add, (x * probability[..., slot, None] for slot, x in enumerate(later)))
    if play.share is not None:
        far = play.share_to * reduce(jnp.maximum, (play.share_to * x for x in later))
        share = own(play.share)[..., None]
        mean = (1 - share) * mean + share * far
    play = play._replace(
        policy=own(play.policy), actions=own(play.actions, 0), free=own(play.free, 0)
    )
    return decide(replace(task, pair=pair, allowed=own(task.allowed)), play, Row(pair + mean)).image


def in_one_pass(task: Task, kernel: Kernel, strategy: Strategy) -> Values:
    """The kernel must have `layers`, and the strategy no KL balls."""
    assert kernel.layers is not None
    play, (stages, blocks) = as_play(strategy), kernel.layers

    def step(values: Values, block: tuple) -> tuple[Values, None]:
        found, states = _back_up(task, kernel, play, values, *block), block[1]
        return values.at[states].add(jnp.where(states[:, None] < 0, 0, found)), None

    # Gathered outside the loop, so that a reverse gradient fills the whole table only once.
    action = jnp.arange(task.pair.shape[1])[:, None]
    pairs = task.pair[stages.clip(0, len(task.pair) - 1)[:, None, None], action, blocks[:, None]]
    none = jnp.zeros(task.arrival.shape[2:])
    values, _ = jax.lax.scan(step, none, (stages, blocks, pairs), reverse=True)
    return values[: task.pair.shape[2]]
