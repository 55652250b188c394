"""Rust's (1987) bus engines: mileage rises by a step whose distribution all states share.

It fits wear, stock or queues: states are evenly spaced levels, the first action lets the level
rise, and the second resets it to the lowest before it rises. Three numbers then stand for every
row, so a pair that was never logged is as well known as any. Declare `states=` if the log skips
a level. The highest level absorbs the steps that would pass it.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayes_irl as birl


def program(data: birl.Counts, round_up: bool = False) -> None:
    """`round_up` counts the step after a reset one level longer, as Rust's published table does."""
    level = np.arange(len(data.states))
    origin = np.stack([level, 0 * level], axis=1)  # (state, action)
    reached = data.next_state + round_up * data.action
    steps = np.arange(1 + np.max(reached - origin[data.state, data.action]))
    successors = np.minimum(origin[..., None] + steps, level[-1])

    prior = dist.Dirichlet(np.ones(len(steps)))
    probability = numpyro.sample("step_chance", prior, infer={"event_dims": ["step"]})
    fits = successors[data.state, data.action] == reached[:, None]
    numpyro.factor("moves", data.count @ jnp.log(fits @ probability))

    numpyro.deterministic("successors", successors)
    numpyro.deterministic("transitions", probability * np.ones(successors.shape))
